"""A connection is replaced after a job that changed its session, and only then."""

import pytest
from psycopg import sql

from workers.runtime import sessions


@pytest.mark.parametrize(
    "statement",
    [
        "SET search_path = acme",
        "-- The tenant\n/* and\nmore */ set search_path = acme",
        "# On MySQL\nSET sql_mode = ''",
        "/*!40014 SET FOREIGN_KEY_CHECKS=0 */",
        "DELETE FROM orders;\nSET ROLE acme",
        "SELECT pg_catalog.set_config('search_path', '', false)",
        "SELECT id FROM orders WHERE pg_try_advisory_lock_shared(id)",
        "DO GET_LOCK('import', 1)",
        "SELECT 1 INTO TEMP staging",
        "CREATE LOCAL TEMPORARY TABLE staging (id int)",
        "DECLARE orders CURSOR WITH HOLD FOR SELECT 1",
        "CALL use_tenant('acme')",
        "DO $$ BEGIN SET search_path = acme; END $$",
        "RESET TIME ZONE",
        "SELECT @total := SUM(price) FROM orders",
        "SELECT MAX(id) INTO @last FROM orders",
        sql.SQL("SET search_path = {}").format(sql.Identifier("acme")),
    ],
)
def test_a_change_to_the_session_is_noticed_wherever_it_stands(statement):
    assert sessions.changes_session(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "-- A comment\nUPDATE orders\nSET paid = true;",
        "SET LOCAL lock_timeout = 1; SET LOCAL jit = off",
        "SET wait_timeout = 10",
        "BEGIN IMMEDIATE",
        "SELECT pg_advisory_xact_lock(1)",
        "INSERT INTO templates VALUES (1)",
        "/* a */ " * 1000 + "-- -- -- \n" * 1000 + "SELECT 1",
    ],
    ids=lambda statement: statement[:30],
)
def test_other_statements_keep_the_connection(statement):
    assert not sessions.changes_session(statement)
