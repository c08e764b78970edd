import getpass
import json
import os
import subprocess
from datetime import UTC, datetime
from itertools import islice

import pytest
from cronsim import CronSim, CronSimError
from django.core.management import CommandError
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from schedulers.models import Origin, Scheduler, SchedulerExecution, Worker
from schedulers.operations import schedules
from workers.importers import crontab, crontab_lines, crontab_names
from workers.models import AlertRule

CRONTAB = """\
# Edit this file to introduce tasks to be run by cron.
# m h  dom mon dow   command
MAILTO = ops@example.com,root
DB_PASSWORD=hunter2
# Back up
# the database.
30 2 * * 1-5\tcd /srv && flock -n /tmp/b.lock ./backup.sh --all >/dev/null 2>&1
MAILTO=""
CRON_TZ=Asia/Tokyo
#0 0 * * * switched-off
@daily /opt/report
@reboot /opt/daemon
61 * * * * /opt/bad
* * * * * * /opt/seconds
what is this
"""


def imported(text, path="tab", **options):
    return crontab.run(path, text, **{"system": False, "timezone": "UTC", "cron": "cronie", "dry_run": False} | options)


def test_jobs_arrive_disabled_with_comments_zones_and_alerts(onbeat, write, sim):
    options = ("--timezone", "Europe/Berlin", "--cron", "cronie", "--json")
    found = json.loads(onbeat("import_crontab", write("tab", CRONTAB), *options))
    backup, report = Scheduler.objects.order_by("pk")
    assert (backup.name[:7], backup.description, backup.timezone) == (
        "backup-",
        "Back up the database.",
        "Europe/Berlin",
    )
    assert (report.schedule, report.description, report.timezone) == ("@daily", "/opt/report", "Asia/Tokyo")
    assert list(AlertRule.objects.values_list("scheduler", "deliver_to")) == [
        (backup.pk, {"email": ["ops@example.com"]})
    ]
    assert "MAILTO names root" in " ".join(found[0]["notes"])
    left = [result["notes"][0] for result in found if result["outcome"] == "not imported"]
    assert all(map(str.__contains__, left, ["@reboot", "minute field", "five time", "neither"])) and len(left) == 4
    assert backup.worker.secrets == ["DB_PASSWORD"]
    assert "hunter2" not in onbeat("export") + json.dumps(found)
    sim.advance(86400)
    assert not SchedulerExecution.objects.exists()


def test_odd_characters_in_a_comment_cost_no_job(sim):
    [result] = imported("#\xa0Back\xa0up\0\n0 8 * * * true")
    assert schedules.get(result.name).description == "Back up"


def test_a_dry_run_shows_both_times_and_stores_nothing(onbeat, write):
    printed = onbeat("import_crontab", write("tab", CRONTAB), "--timezone", "Europe/Berlin", "--dry-run")
    assert "Tue 2030-01-08 02:30:00 CET     Tue 2030-01-08 02:30:00 CET\n" in printed
    assert printed.endswith("2 to import, 0 already imported, 4 not imported. Nothing was changed.\n")
    assert not (Scheduler.objects.exists() or Worker.objects.exists() or Origin.objects.exists())


def test_importing_again_leaves_what_has_been_renamed_and_enabled(sim):
    first, twin = imported("0 8 * * * true\n0 8 * * * true")
    schedules.update(first.name, {"name": "mine", "status": True})
    schedules.delete(twin.name)
    again = imported("# moved\n0  8 * * *  true\n0 8 * * * true")
    assert [(a.outcome, a.name, a.enabled) for a in again] == [
        ("already imported", "mine", True),
        ("imported", twin.name, False),
    ]


def test_the_same_job_in_another_zone_is_another_job(sim):
    found = [imported(f"CRON_TZ={zone}\n0 8 * * * true")[0].outcome for zone in ("UTC", "Asia/Tokyo", "UTC")]
    assert found == ["imported", "imported", "already imported"]


def test_the_same_line_in_another_file_with_other_variables_is_another_job(sim):
    found = [imported(f"SITE={site}\nAPI_TOKEN=x\n0 8 * * * true", site)[0] for site in ("live", "staging") * 2]
    assert [(a.outcome, a.notes) for a in found[2:]] == [("already imported", [])] * 2
    assert [worker.env["SITE"] for worker in Worker.objects.order_by("pk")] == ["live", "staging"]


def test_a_line_that_counts_as_imported_says_what_differs(sim):
    imported("SITE=live\n0 8 * * * true")
    [edited], [copied] = imported("SITE=staging\n0 8 * * * true"), imported("SITE=live\n0 8 * * * true", "copy")
    assert "for SITE." in edited.notes[0] and "from tab." in copied.notes[0]
    assert Scheduler.objects.count() == 1


def test_the_command_runs_as_cron_runs_it(sim, tmp_path):
    line = r"""* * * * * (cat; echo "$#|$0|$A|$B|$PWD|$PATH|$LOGNAME" 5\% '{{date}}') | tr a-z a-z > out%one\%%t\wo"""
    [result] = imported(f"HOME={tmp_path}\nA = ' x '\nB=$A # y\n{line}\nA=later")
    worker = schedules.get(result.name).worker
    assert not worker.pass_params
    subprocess.run(worker.command, cwd=worker.cwd, env=worker.env, input=worker.stdin, text=True, check=True)
    facts = f"0|/bin/sh| x |$A # y|{tmp_path}|/usr/bin:/bin|{getpass.getuser()}"
    assert (tmp_path / "out").read_text() == f"one%\nt\\wo\n{facts} 5% {{{{date}}}}\n"


@pytest.mark.parametrize(
    ("name", "line", "options", "command"),
    [
        ("tab", "root  run-parts /etc/cron.hourly", [], "run-parts /etc/cron.hourly"),
        ("cron.d/app", "deploy /opt/job", [], "/opt/job"),
        ("tab", "deploy /opt/job", ["--system"], "/opt/job"),
        ("tab", "sync /data", [], "sync /data"),
        ("tab", "root /data", ["--no-system"], "root /data"),
    ],
)
def test_a_system_crontabs_user_is_no_part_of_the_command(onbeat, write, name, line, options, command):
    printed = onbeat("import_crontab", write(name, f"17 * * * * {line}\r\n".encode("utf-8-sig")), *options)
    assert Worker.objects.get().command == ["/bin/sh", "-c", command]
    assert ("not as deploy" in printed) == line.startswith("deploy")
    assert os.path.isdir(Worker.objects.get().cwd)


def test_cronies_own_forms_are_read(sim):
    [result] = imported("RANDOM_DELAY=5\n-10~20 3 * * * -n /opt/job", cron=None)
    scheduler = schedules.get(result.name)
    assert 10 <= int(scheduler.schedule.removesuffix(" 3 * * *")) <= 20
    assert (scheduler.jitter, scheduler.worker.command[2]) == (300, "/opt/job")


@pytest.mark.parametrize(
    ("system", "option", "follows"),
    [
        ({"ID": "debian"}, None, False),
        ({"ID": "ubuntu", "ID_LIKE": "debian"}, None, False),
        ({"ID": "rocky", "ID_LIKE": "rhel fedora"}, None, True),
        ({"ID": "debian"}, "cronie", True),
        ({"ID": "fedora"}, "debian", False),
    ],
)
def test_cron_tz_and_random_delay_count_only_where_cron_followed_them(sim, monkeypatch, system, option, follows):
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: system)
    [result] = imported("CRON_TZ=Asia/Tokyo\nRANDOM_DELAY=2\n0 9 * * * true", cron=option)
    scheduler = schedules.get(result.name)
    assert (scheduler.timezone, scheduler.jitter) == (("Asia/Tokyo", 120) if follows else ("UTC", 0))
    assert f"give --cron {'debian' if follows else 'cronie'}" in result.notes[0]


def test_a_zone_before_a_jobs_times_is_reported_and_spoils_no_later_job(sim):
    first, second = imported("CRON_TZ=Europe/Berlin 0 9 * * * true\n0 8 * * * true")
    assert (first.outcome, "its own line" in first.notes[0]) == ("not imported", True)
    assert schedules.get(second.name).timezone == "UTC"


def test_a_byte_that_is_not_utf_8_costs_only_the_jobs_that_would_use_it(onbeat, write):
    text = "# Für Jörg\n0 1 * * * true\n0 2 * * * ls /srv/büro\n0 3 * * * true\nTO=Jörg\n0 4 * * * true\n"
    found = json.loads(onbeat("import_crontab", write("tab", text.encode("latin-1")), "--json"))
    assert [result["outcome"] == "imported" for result in found] == [True, False, True, False]
    assert ("line is not UTF-8" in found[1]["notes"][0], "variable TO" in found[3]["notes"][0]) == (True, True)


@pytest.mark.parametrize(
    ("command", "notes"), [("echo $(date +%F).tgz", 1), ("echo 5%", 1), (r"echo $(date +\%F)", 0), (r"echo \\%", 1)]
)
def test_a_percent_sign_that_cuts_the_command_is_pointed_out(sim, command, notes):
    [result] = imported(f"0 3 * * * {command}")
    assert sum("unescaped %" in note for note in result.notes) == len(result.notes) == notes


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("if [ -x /usr/bin/stats ]; then /usr/bin/stats -q; fi", "stats"),
        ("[ -x /opt/a ] && if [ ! -d /run/x ]; then nice -n10 /opt/clean.sh >/dev/null; fi", "clean"),
        ("if [ $(date +%d) -le 7 ]; then ionice -c 3 /opt/check; fi", "check"),
        ("test -e /run/x || MODE=1 /sbin/scrub_all -A", "scrub_all"),
        ("test -x /bin/renew -a \\! -d /run/x && perl -e 'sleep 9' && renew -q", "renew"),
        ("flock -w 10 /run/cron.hourly /srv/manage.py runjobs hourly >/dev/null 2>&1", "manage-runjobs-hourly"),
        ("cd / && run-parts --report /etc/cron.daily", "run-parts-cron-daily"),
        ("sudo -u deploy timeout 5m /usr/bin/python3.11 -m etl.load", "etl"),
        ("su - deploy -c 'cd /srv && ./sync'", "sync"),
        ('bash -lc "php artisan schedule:run"', "artisan-schedule-run"),
        ("dir=$({ cat a; } | sed 's/(x)/y/'); for f in $dir/*; do gzip $f; done", "gzip"),
        ("pg_dump shop | gzip > 'unclosed", "pg_dump"),
    ],
)
def test_a_job_is_named_for_its_program(command, name):
    assert crontab_names.name_for(command, "A comment", "/etc/cron.d/shop") == name


def test_a_job_whose_program_says_little_is_named_for_its_comment_or_its_file():
    command = "if [ -d $D ]; then find $D -mtime +9 -delete; fi"
    assert crontab_names.name_for(command, "Remove the old graphs, by age", "a") == "remove-the-old-graphs-by"
    assert crontab_names.name_for(command, "", "/etc/cron.d/graphs") == "graphs"
    assert crontab_names.name_for(command, "", "/dev/stdin") == "find"
    assert crontab_names.name_for("$JOB", "", "/etc/crontab") == "job"


def test_a_file_that_is_no_crontab_fails(onbeat, write):
    with pytest.raises(CommandError, match="None of its lines"):
        onbeat("import_crontab", write("tab", '{"schedule": "0 8 * * *"}'))


WITH_DATABASE = settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
PIECES = st.sampled_from(
    [
        *"*%\\=#~-@'\" \t\n\0/,5é",
        "* * * * * ",
        "@daily ",
        "0~ 1 * * * ",
        "CRON_TZ=",
        "MAILTO=",
        "HOME=",
        "SHELL=",
        "root ",
    ]
)


@settings(WITH_DATABASE, max_examples=80)
@given(st.lists(PIECES, max_size=25).map("".join), st.booleans())
def test_any_text_is_imported_or_refused_with_a_reason(sim, text, system):
    for result in imported(f"{text}\n@hourly {text}", system=system, dry_run=True):
        assert result.new_firings if result.outcome == "imported" else result.notes


@given(st.text("a\\ %"), st.lists(st.text("a %"), max_size=3))
def test_an_escaped_percent_sign_is_kept_and_any_other_ends_a_line(command, lines):
    assume("\\%" not in command and not command.endswith("\\") and all(lines))
    written = "%".join(part.replace("%", "\\%") for part in (command, *lines))
    assert crontab_lines.split_input(written) == (command, "".join(f"{line}\n" for line in lines))


def field(low, high):
    number = st.integers(low, high)
    span = st.lists(number, min_size=2, max_size=2, unique=True).map(lambda pair: "{}-{}".format(*sorted(pair)))
    return st.just("*") | st.sampled_from(["*/2", "*/5"]) | st.lists(number.map(str) | span, min_size=1).map(",".join)


@WITH_DATABASE
@given(st.tuples(field(0, 59), field(0, 23), field(1, 28), field(1, 12), field(0, 7)).map(" ".join))
def test_it_fires_when_debians_cron_would(sim, schedule):
    try:
        expected = list(islice(CronSim(schedule, datetime(2030, 1, 7, 7, 59, 30, tzinfo=UTC)), 3))
    except CronSimError:
        assume(False)
    [result] = imported(f"{schedule} true", dry_run=True)
    assert result.new_firings == expected


def test_a_line_that_another_import_takes_between_two_batches_is_not_imported_again(sim, monkeypatch):
    def run(text):
        return [result.outcome for result in crontab.run("tab", text, system=False, timezone="UTC", dry_run=False)]

    def in_turns(lines, size):
        yield lines[:1]
        monkeypatch.undo()
        run("0 9 * * * second\n")
        yield lines[1:]

    monkeypatch.setattr("schedulers.db.batches", lambda lines, size=None: in_turns(lines, size) if size else [lines])
    assert run("0 8 * * * first\n0 9 * * * second\n") == ["imported", "already imported"]
