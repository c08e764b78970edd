"""Signals for users' own code. Each is sent after the change is committed; a receiver that raises is only logged."""

from django.dispatch import Signal

#: `job`. Sent in the job's own process, just before it starts.
job_started = Signal()
#: `execution`, `result`.
job_completed = Signal()
#: `execution`, `reason`, `will_retry`. Sent for every failed attempt.
job_failed = Signal()
#: `scheduler`.
schedule_enabled = Signal()
#: `scheduler`.
schedule_disabled = Signal()
#: `container_id`. Sent in the beat that has become the leader.
became_leader = Signal()


def send(signal: Signal, **arguments: object) -> None:
    if signal.receivers:
        signal.send_robust(sender=None, **arguments)
