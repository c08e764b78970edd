import re
import sqlite3
from contextlib import closing
from datetime import date
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from hypothesis import given, settings
from hypothesis import strategies as st

from schedulers.models import DataSource, Report
from schedulers.operations import definitions
from tests.support import private, servers
from tests.support.admin import Visitor, words
from tests.support.api import client_for
from tests.support.mail import attachments
from workers.jobs.errors import JobFailed
from workers.reports import placeholders, queries

ENDLESS = {
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n",
    "postgresql": "SELECT pg_sleep(600)",
    "mysql": "SELECT sleep(600)",
}


def fill(database):
    with closing(database):
        cursor = database.cursor()
        cursor.execute("CREATE TABLE orders (id INTEGER, region VARCHAR(20))")
        cursor.execute("INSERT INTO orders VALUES (1, 'EU'), (2, 'NA'), (3, '北京')")


@pytest.fixture
def file_source(tmp_path):
    fill(sqlite3.connect(tmp_path / "sales data.db", isolation_level=None))
    return DataSource(name="sales", url=f"sqlite:///{tmp_path}/sales%20data.db")


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mariadb"])
def url(request, tmp_path_factory):
    if request.param == "sqlite":
        path = tmp_path_factory.mktemp("source") / "sales.db"
        fill(sqlite3.connect(path, isolation_level=None))
        yield f"sqlite:///{path}"
        return
    with servers.scratch_database(request.param) as scratch:
        fill(servers.connect(scratch))
        yield scratch


def rows(url, query, time_limit=60, **given):
    with queries.run(DataSource(name="sales", url=url, time_limit=time_limit), query, given) as table:
        return [tuple(row) for row in table.rows]


def test_params_are_bound_and_never_become_sql(url):
    query = "\ufeffSELECT id, ':a 100%' FROM\u00a0orders /* :b; */ WHERE region IN (:regions) AND id > :least; -- :c"
    assert rows(url, query, regions=["EU", "北京", "x') OR ('1'='1"], least=1) == [(3, ":a 100%")]
    assert rows(url, query, regions=[], least=0) == []
    assert rows(url, "SELECT id FROM orders WHERE region LIKE 'E%'") == [(1,)]


@pytest.mark.parametrize(
    "statement",
    ["DELETE FROM orders", "DROP TABLE orders", "WITH d AS (DELETE FROM orders RETURNING id) SELECT * FROM d"],
)
def test_the_connection_itself_cannot_write(url, statement, monkeypatch):
    monkeypatch.setattr(placeholders, "check", lambda *_: None)
    with pytest.raises(JobFailed):
        rows(url, statement)
    assert rows(url, "SELECT count(*) FROM orders") == [(3,)]


def test_a_query_is_stopped_at_its_time_limit(url):
    with pytest.raises(JobFailed, match=r"time limit of 0\.2 s"):
        rows(url, ENDLESS[DataSource(url=url).vendor], time_limit=0.2)


def test_a_faulty_query_is_not_retried_and_gives_the_servers_words(url):
    with pytest.raises(JobFailed, match="nothing_here") as failure:
        rows(url, "SELECT nothing_here FROM orders")
    assert failure.value.permanent


@pytest.mark.parametrize("scheme", ["postgres", "mysql"])
def test_a_source_out_of_reach_is_retried_and_its_password_not_shown(scheme):
    with pytest.raises(JobFailed) as failure:
        rows(f"{scheme}://reader:dummy-password@127.0.0.1:{servers.free_port()}/sales", "SELECT 1")
    assert not failure.value.permanent
    assert "dummy-password" not in str(failure.value)


@pytest.mark.parametrize(
    ("condition", "given", "ids"),
    [
        ("region NOT IN (:x)", [], [1, 2, 3]),
        ("id not /* c */ in ( :x )", [], [1, 2, 3]),
        ("NULL NOT IN (:x)", [], [1, 2, 3]),
        ("NOT (id IN (:x))", [], [1, 2, 3]),
        ("id NOT IN (:x, 1, :x)", [], [2, 3]),
        ("id NOT IN (:x, :x)", [], [1, 2, 3]),
        ("id NOT IN (:x, 3)", [1], [2]),
        ("(:x IS NULL OR region = :x)", "EU", [1]),
        ("(:x IS NULL OR region = :x)", None, [1, 2, 3]),
        ("(:x IS NULL OR id IN (:x))", [1, 2], [1, 2]),
        ("(:x IS NULL OR id IN (:x))", None, [1, 2, 3]),
        ("(coalesce(:x, NULL) IS NULL OR id IN (:x))", [], [1, 2, 3]),
        ("id = 0-:x", -2, [2]),
        ("id < :x AND :x > 0", 10**20, [1, 2, 3]),
        ("id > :x", 1.5, [2, 3]),
        (":x", True, [1, 2, 3]),
        ("length(:x) = 9 + id", "\\' %s :x */", [2]),
        ("id IN (SELECT id FROM orders WHERE region = coalesce(:x, 'NA'))", None, [2]),
    ],
)
def test_a_value_does_what_it_would_if_typed_into_the_query(url, condition, given, ids):
    assert rows(url, f"SELECT id FROM orders WHERE {condition} ORDER BY id", x=given) == [(n,) for n in ids]


@settings(max_examples=25)
@given(st.text("'\"\\%:$*/-;{}, \né😀", max_size=12))
def test_any_text_comes_back_as_it_was_given(url, text):
    assert rows(url, "SELECT :x", x=text) == [(text,)]


def test_a_value_that_no_query_can_hold_is_refused_by_name(url):
    with pytest.raises(JobFailed, match=r"report_params\.x: May not hold a NUL"):
        rows(url, "SELECT :x", x="a\0b")


def test_postgresql_infers_types_as_in_psql():
    url = servers.need("postgres")
    query = """/* a /* :nested */ :comment */ SELECT concat(:a, 1), date :day + 1, date_trunc(:unit, now()) IS NULL,
        json_build_object(:a, :n)::text, interval :span = '2 days', 2 = ANY(:ids), 2 <> ALL(:none), :a = ANY(:texts),
        ARRAY[:ids], count(*) FILTER (WHERE 1 = :n) GROUP BY :n"""
    given = {"a": 'x"', "day": "2030-01-02", "unit": "day", "n": 1, "span": "2 days", "ids": [1, 2], "none": []}
    expected = ('x"1', date(2030, 1, 3), False, '{"x\\"" : 1}', True, True, True, True, [1, 2], 1)
    assert rows(url, query, **given, texts=['x"', None]) == [expected]


@pytest.mark.parametrize(
    "condition",
    [
        "{} = ANY(ARRAY[:x])",
        "NOT {} <> ALL(ARRAY[:x]::text[])",
        "{} = SOME(:x)",
        "{} = ANY(CAST(:x AS varchar(9)[]))",
        "{} IN (SELECT unnest(:x::text[]))",
        "ARRAY[{}] && :x",
        ":x @> ARRAY[{}]",
    ],
)
def test_a_list_is_an_array_wherever_postgresql_takes_one(condition):
    query = f"SELECT {condition.format('region')} FROM (VALUES ('EU'), ('NA')) t(region)"
    for regions in ([], ["EU"], ["NA", "EU"]):
        assert rows(servers.need("postgres"), query, x=regions) == [("EU" in regions,), ("NA" in regions,)]


@pytest.mark.parametrize("condition", ["region NOT IN (lower(:x))", "region <> :x"])
def test_an_empty_list_that_would_drop_every_row_is_refused(file_source, condition):
    with pytest.raises(JobFailed, match=r"report_params\.x: An empty list"):
        rows(file_source.url, f"SELECT id FROM orders WHERE {condition}", x=[])


@pytest.fixture
def berlin(url):
    """Gives the payments, stored as instants, that fall between two dates in Berlin."""
    vendor = DataSource(url=url).vendor
    database = sqlite3.connect(url[9:], isolation_level=None) if vendor == "sqlite" else servers.connect(url)
    at = "datetime(at, 'localtime')" if vendor == "sqlite" else "at"
    with closing(database):
        cursor = database.cursor()
        for statement in {"postgresql": ["SET TIME ZONE 'UTC'"], "mysql": ["SET time_zone = '+00:00'"]}.get(vendor, []):
            cursor.execute(statement)
        cursor.execute("DROP TABLE IF EXISTS payments")
        cursor.execute(f"CREATE TABLE payments (at {'timestamptz' if vendor == 'postgresql' else 'timestamp NULL'})")
        for moment in ("11-30 22:59", "11-30 23:00", "12-31 22:59", "12-31 23:00", "06-30 22:30", "03-31 22:30"):
            cursor.execute(f"INSERT INTO payments VALUES ('2025-{moment}:00')")

    def between(start, end, shown="{}"):
        query = f"SELECT {shown.format(at)} FROM payments WHERE {at} >= :start AND {at} < :end ORDER BY 1"
        with queries.run(DataSource(url=url), query, {"start": start, "end": end}, ZoneInfo("Europe/Berlin")) as table:
            return [str(value)[:16] for [value] in table.rows]

    return between


def test_a_query_runs_in_the_schedulers_zone(db, berlin):
    assert berlin("2025-12-01", "2026-01-01") == ["2025-12-01 00:00", "2025-12-31 23:59"]
    assert berlin("2025-07-01", "2025-08-01") == ["2025-07-01 00:30"]
    for start, end, expected in (("2025-03-01", "2025-04-01", []), ("2025-03-01", "2025-11-01", ["04-01", "07-01"])):
        try:
            assert [day[5:] for day in berlin(start, end, "DATE({})")] == expected
        except JobFailed as failure:
            assert "has no time zone tables; load them with mariadb-tzinfo-to-sql" in str(failure)


def test_sqlite_turns_the_schedulers_local_time_into_utc(file_source):
    query = "SELECT datetime('2025-07-01', '+1 hour', 'UTC'), strftime('%H', 0, 'unixepoch', 'localtime')"
    with queries.run(file_source, query, {}, ZoneInfo("Europe/Berlin")) as table:
        assert list(table.rows) == [("2025-06-30 23:00:00", "01")]


@pytest.mark.parametrize(
    ("condition", "exclusive"),
    [
        ("(:end IS NULL OR at < :end)", True),
        (":end > at", True),
        ("at < (:end)::date AND at < CAST(:end AS date) AND at < DATE :end", True),
        ("at < to_date(:end, 'YYYY-MM-DD') AT TIME ZONE 'UTC'", True),
        ("at IN (SELECT at FROM t WHERE at < :end), other", True),
        (":end >= at", False),
        ("at < (:end::date + 1)", False),
        ("at < date(:end) + 1", False),
        ("at < date_add(:end, INTERVAL 1 DAY)", False),
        ("at < :end OR at = :end", False),
    ],
)
def test_an_exclusive_end_is_known_however_it_is_written(condition, exclusive):
    assert placeholders.is_exclusive_end(f"SELECT 1 WHERE {condition}", "postgresql", "end") == exclusive


@pytest.mark.parametrize(
    ("condition", "period"),
    [
        ("'2030' < :end_date", "1 to 31 January 2030"),
        ("'2030' <= :end_date", "1 January to 1 February 2030"),
        ("'2030' < date(:end_date, '+1 day')", "1 January to 1 February 2030"),
    ],
)
def test_the_period_stops_before_an_exclusive_end(sim, make, smtp, file_source, condition, period):
    report = Report.objects.create(
        name="R", data_source=definitions.save(file_source), query=f"SELECT 1 WHERE {condition}"
    )
    dates = {"start_date": "{{month_start}}", "end_date": "{{next_month_start}}"}
    make(report_id=report.pk, schedule="0 8 * * *", params={"report_params": dates, "recipients": "a@example.com"})
    sim.advance(60)
    assert smtp.messages[0]["Subject"] == f"R: {period}"


def test_sqlite_text_that_is_not_utf8_loses_no_row(file_source):
    query = "VALUES ('a'), (CAST(x'62ff' AS TEXT)), ('c')"
    assert rows(file_source.url, query) == [("a",), ("b\ufffd",), ("c",)]


def test_a_wrong_password_is_not_retried():
    with private.Postgres() as server:
        (server.folder / "data/pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256")
        server.run(server.program("pg_ctl"), "reload", "-D", "data")
        urls = [server.url, servers.need("mariadb")]
        for wrong in (re.sub(r"//[^@]*@", "//reader:dummy-password@", url) for url in urls):

            def refusal(url=wrong):
                with pytest.raises(JobFailed) as failure:
                    rows(url, "SELECT 1")
                return re.search("authentication failed|Access denied", str(failure.value)) and failure.value

            assert servers.eventually(refusal).permanent


def test_a_data_source_is_tested_from_its_page_and_over_http(sim, file_source, tmp_path):
    source, admin = definitions.save(file_source), Visitor()
    page = f"/admin/schedulers/datasource/{source.pk}/"
    assert f"{page}test/" in admin.get(f"{page}change/").text
    assert "can be read" in words(admin.send(f"{page}test/"))
    (tmp_path / "sales data.db").write_text("Not a database at all.")
    refused = client_for("superuser").post(f"/data-sources/{source.pk}/test")
    assert (refused.status_code, "file is not a database" in refused.text) == (409, True)
    assert client_for("editor").post(f"/data-sources/{source.pk}/test").status_code == 403


def test_sqlites_table_functions_work(file_source):
    assert rows(file_source.url, "SELECT value FROM json_each(:map)", map={"a": 7}) == [(7,)]
    assert rows(file_source.url, "SELECT name FROM pragma_table_info('orders')") == [("id",), ("region",)]


def test_postgresqls_casts_and_dollar_quotes_are_not_placeholders():
    assert placeholders.names("SELECT :a::date, $q$ :b $q$, E'\\' :c', x[1:n], :d", "postgresql") == ["a", "d"]


def test_a_report_with_no_code_is_defined_over_http_and_mailed(sim, smtp, file_source):
    api = client_for("superuser")
    source = api.post("/data-sources", {"name": "sales", "url": file_source.url}).json()
    assert "url" not in source
    query = 'SELECT id AS "Order" FROM orders WHERE region = :region'
    report = api.post("/reports", {"name": "Orders", "data_source_id": source["id"], "query": query}).json()
    scheduler = {"report_id": report["id"], "schedule": "0 8 * * *"}
    assert "uses :region, which is not given" in api.post("/schedulers", scheduler).text
    assert api.post("/schedulers", scheduler | {"params": {"report_params": {"region": "NA"}}}).status_code == 201
    sim.advance(60)
    assert attachments(smtp.messages[0]) == {"orders-2030-01-07.csv": "\ufeffOrder\r\n2\r\n".encode()}
    editor = client_for("editor")
    assert editor.patch(f"/reports/{report['id']}", {"query": "SELECT 1"}).status_code == 403
    assert editor.get("/data-sources").status_code == 403


@pytest.mark.parametrize("query", ["", "DELETE FROM orders", "SELECT 1; SELECT 2", "SELECT * INTO copy FROM orders"])
def test_anything_but_one_select_is_refused_on_saving(db, file_source, query):
    with pytest.raises(ValidationError) as refusal:
        definitions.save(Report(name="r", data_source=definitions.save(file_source), query=query))
    assert list(refusal.value.message_dict) == ["query"]


@pytest.mark.parametrize(
    "bad", ["oracle://h/x", "sqlite:///sales.db", "sqlite://", "mysql://h", "postgres://u:dummy/pw@h/x"]
)
def test_a_bad_url_is_refused_without_being_repeated(db, bad):
    with pytest.raises(ValidationError) as refusal:
        definitions.save(DataSource(name="s", url=bad))
    assert list(refusal.value.message_dict) == ["url"]
    assert "dummy" not in str(refusal.value)


def test_onbeats_own_database_is_a_source_only_on_request(db, settings):
    own = connection.settings_dict
    place = "" if connection.vendor == "sqlite" else f"localhost:{own['PORT']}"
    source = DataSource(name="own", url=f"{connection.vendor}://{place}/{own['NAME']}")
    with pytest.raises(ValidationError, match="own database"):
        definitions.save(source)
    settings.ONBEAT_REPORT_ON_OWN_DATABASE = True
    assert definitions.save(source).pk
