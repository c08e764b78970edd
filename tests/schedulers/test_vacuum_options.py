"""PostgreSQL keeps a table's vacuum options outside Django's state, so a migration that rebuilt it would drop them."""

import pytest
from django.db import connection

from schedulers import db as database
from schedulers.models import FollowUp, RateCharge, SchedulerExecution

pytestmark = pytest.mark.skipif(connection.vendor != "postgresql", reason="Only PostgreSQL has vacuum options")


def options_of(model):
    statement = (
        "SELECT option_name, option_value FROM pg_class, pg_options_to_table(reloptions) WHERE oid = %s::regclass"
    )
    return dict(database.query(statement, [database.quoted(model._meta.db_table)]))


def test_the_history_is_vacuumed_early_and_with_its_indexes(db):
    assert options_of(SchedulerExecution) == {
        "autovacuum_vacuum_scale_factor": "0.02",
        "autovacuum_analyze_scale_factor": "0.02",
        "vacuum_index_cleanup": "on",
    }


@pytest.mark.parametrize("model", [FollowUp, RateCharge])
def test_a_table_that_rows_pass_through_keeps_its_pages(db, model):
    assert options_of(model) == {"vacuum_truncate": "off"}
