"""A stop is two signals. In either order, they interrupt code that never looks at `job.cancelled`, and only once."""

import signal

import pytest

from workers.jobs import interruption
from workers.jobs.errors import Cancellation


@pytest.mark.parametrize("terminates_first", [True, False])
def test_the_block_is_interrupted_once_in_either_order(terminates_first):
    cancelled, seen = Cancellation(), []
    signals = [cancelled.on_signal, lambda: signal.raise_signal(signal.SIGTERM)]
    with interruption.raising(InterruptedError, cancelled):
        for deliver in signals[::-1] if terminates_first else signals:
            try:
                deliver()
            except InterruptedError as error:
                seen.append(error)
    assert len(seen) == 1


def test_code_that_handles_sigterm_itself_gets_only_that():
    cancelled, seen = Cancellation(), []
    with interruption.raising(InterruptedError, cancelled):
        signal.signal(signal.SIGTERM, lambda number, _: seen.append(number))
        cancelled.on_signal()
        signal.raise_signal(signal.SIGTERM)
    assert seen == [signal.SIGTERM]
