"""For checks that run inside a real installation, beside the handlers that they trigger."""

from contextlib import suppress

from schedulers import client


def ended(run):
    with suppress(client.RunFailed):
        client.wait(run, 100)
    return client.get_execution(run)


def result(target, **params):
    return client.wait(client.trigger(target, params), 100)


def log_of(run, step=None):
    from schedulers.operations import history

    return history.log_text(run, step)
