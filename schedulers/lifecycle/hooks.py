"""How triggers and alerts write what follows a transition in the transition's own transaction."""

from collections.abc import Callable, Sequence
from datetime import datetime

from django.db import transaction

from schedulers import database
from schedulers.journal import log
from schedulers.models import SchedulerExecution

Follower = Callable[[Sequence[SchedulerExecution], datetime], None]

StepFollower = Callable[[SchedulerExecution, str, datetime], None]

_followers: list[Follower] = []
_step_followers: list[StepFollower] = []


def on_attempt_end(follower: Follower) -> Follower:
    """`follower(executions, now)` sees every failed, lost and cancelled attempt, with the state it led to.

    It sees a success only when the scheduler is some trigger's `upstream`.
    """
    _followers.append(follower)
    return follower


def on_step_success(follower: StepFollower) -> StepFollower:
    """`follower(execution, step, now)` sees each named step that succeeds, on every attempt."""
    _step_followers.append(follower)
    return follower


def attempts_ended(executions: Sequence[SchedulerExecution], now: datetime) -> None:
    _follow(_followers, executions, now)


def step_succeeded(execution: SchedulerExecution, step: str, now: datetime) -> None:
    _follow(_step_followers, execution, step, now)


def _follow(followers: Sequence[Callable[..., None]], subject: object, *details: object) -> None:
    for follower in followers:
        try:
            with transaction.atomic():
                follower(subject, *details)
        except Exception as error:
            if database.may_pass(error):
                raise
            # Trying again would fail again, and the transition itself must be recorded.
            log.exception("What follows %s could not be written", subject)
