"""Jobs that leave a mess in their process, and the checks that run them in a real installation."""

import decimal
import io
import logging.config
import logging.handlers
import os
import queue
import random
import re
import resource
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from django.db import connection
from django.utils import timezone, translation

from schedulers import client
from tests.support.checks import ended, log_of, result
from workers import handler

kept = []
pool = ThreadPoolExecutor(1)
FIRST_NUMBER = random.Random(0).random()


@handler(max_retries=0)
def write(job):
    from django.contrib.auth.models import Group

    if job.params.get("begin"):
        connection.cursor().execute("BEGIN")
    Group.objects.create(name=job.params["name"])
    if job.params.get("begin") == "raised":
        raise RuntimeError("It broke.")


def transactions():
    from django.contrib.auth.models import Group

    found = {}
    for how in ("raised", "returned"):
        found[how] = ended(client.trigger(write, {"name": f"after nothing, {how}", "begin": how})).state
        result(write, name=f"after {how}")
    return found | {"rows": sorted(Group.objects.filter(name__startswith="after").values_list("name", flat=True))}


@handler
def look(job):
    seen = [timezone.get_current_timezone_name(), translation.get_language(), os.getcwd(), os.environ.get("LEFT")]
    seen.append(decimal.getcontext().prec)
    if job.params.get("change"):
        timezone.activate("Asia/Tokyo")
        translation.activate("de")
        os.chdir("/")
        os.environ["LEFT"] = "behind"
        decimal.getcontext().prec = 3
    return os.getpid(), seen


def state():
    first, second = result(look, change=True), result(look)
    return {"same process": first[0] == second[0], "unchanged": first[1] == second[1]}


MESSES = {
    "signals": lambda: [signal.signal(signal.SIGCHLD, signal.SIG_IGN), signal.signal(signal.SIGPIPE, signal.SIG_DFL)],
    "mask": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2]),
    "own log": lambda: logging.basicConfig(filename=os.devnull, force=True),
    "log settings": lambda: logging.config.dictConfig({"version": 1, "root": {"level": "ERROR"}}),
    "job's log": lambda: logging.getLogger("onbeat_job").addHandler(logging.StreamHandler()),
    "detached": lambda: setattr(sys, "stdout", io.TextIOWrapper(sys.stdout.detach(), "ascii")),
    "silenced": lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 1),
    "seed": lambda: random.seed(0),
    "state of random": lambda: random.setstate(random.Random(0).getstate()),
    "warnings": lambda: warnings.simplefilter("error"),
    "repeated filter": lambda: warnings.filterwarnings("ignore", category=ResourceWarning),
    "stop signal": lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL),
    "nice": lambda: os.nice(1),
    "limit": lambda: resource.setrlimit(resource.RLIMIT_CPU, (1000, 1000)),
}


@handler(max_retries=0)
def use_the_process(job):
    job.log.info("<job>")
    logging.getLogger(__name__).info("<module>")
    print("<printed>")
    code = subprocess.run("echo '<child>'; exit 3", shell=True).returncode
    seen = [code, signal.getsignal(signal.SIGPIPE), [*signal.pthread_sigmask(signal.SIG_BLOCK, [])]]
    seen += [os.nice(0), resource.getrlimit(resource.RLIMIT_CPU), random.random() == random.Random(0).random()]
    seen += [repr(warnings.filters), signal.getsignal(signal.SIGTERM) == signal.SIG_DFL]
    MESSES.get(job.params["mess"], list)()
    return seen


def messes():
    """Those that reach the next job."""

    def seen(mess):
        run = ended(client.trigger(use_the_process, {"mess": mess}))
        return run.result, re.findall(r"<\w+>", log_of(run))

    return [mess for mess in MESSES if seen(mess) != seen(None)]


@handler
def seed_quickly(job):
    seen = random.random() == FIRST_NUMBER or signal.getsignal(signal.SIGPIPE) == signal.SIG_DFL
    random.seed(0)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return seen


def messes_in_batches():
    """How many runs of a quick handler met the mess of the one before."""
    result(seed_quickly)
    return sum(client.wait(run, 100) for run in client.trigger_many(seed_quickly, [{}] * 200))


@handler
def talk_later(job):
    threading.Timer(0.2, print, ["<between runs>"]).start()
    return os.getpid()


@cache
def queued_log():
    logger, records = logging.Logger("queued"), queue.Queue()
    logger.addHandler(logging.handlers.QueueHandler(records))
    logging.handlers.QueueListener(records, logging.StreamHandler(sys.stdout)).start()
    return logger, records


def log_through_a_helper(job):
    logger, records = queued_log()
    logger.error("<queued>")
    records.join()
    pool.submit(print, "<in the pool>").result()


SHARING_A_HELPER = [handler(f"helped {n}")(log_through_a_helper) for n in range(2)]


@handler(per_process=5)
def print_in_a_pool(job):
    pool.submit(print, "<in the pool>").result()


def helpers_logs():
    logs = [log_of(ended(client.trigger(target))) for target in (*SHARING_A_HELPER, print_in_a_pool)]
    result(talk_later)
    return logs


@handler
def import_lazily(job):
    from tests.support import strict_library

    warnings.simplefilter("ignore", FutureWarning) if job.params["first"] else None
    return strict_library.is_strict(), [one[0] for one in warnings.filters if one[2] in (FutureWarning, BytesWarning)]


def imported_filters():
    result(import_lazily, first=True)
    return result(import_lazily, first=False)


@handler
def leak(job):
    match job.params.get("what"):
        case "files":
            kept.extend(os.open(os.devnull, os.O_RDONLY) for _ in range(300))
        case "threads":
            for _ in range(70):
                threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
        case "memory":
            kept.append(b"x" * 300 * 2**20)
    return os.getpid()


def leaks():
    result(leak)
    replaced = {what: result(leak, what=what) != result(leak) for what in ("files", "threads", "memory")}
    return {what: "a new process" if is_new else "the same" for what, is_new in replaced.items()}


@handler
def side_by_side(job):
    both = threading.Barrier(2)

    def talk(name):
        for _ in range(20):
            both.wait()
            print(name)

    job.parallel([partial(job.step, name, partial(talk, name)) for name in "ab"])


def step_logs():
    run = ended(client.trigger(side_by_side))
    return {name: log_of(run, name).split() for name in "ab"}


@handler
def waiting_parent(job):
    return client.wait(client.trigger("echo", job.params))["n"]


def waits():
    return [client.wait(run, 100) for run in client.trigger_many(waiting_parent, [{"n": n} for n in range(4)])]
