"""The chores of a beat."""

from collections.abc import Callable

from django.apps import apps

from schedulers import broker
from schedulers.beat.declarer import Declarer
from schedulers.beat.leadership import Leadership, WhileLeading
from schedulers.beat.pruning import Pruner
from schedulers.beat.recovery import Admitter, Reaper, Ringer
from schedulers.beat.replanner import Replanner
from schedulers.beat.sweep import Sweep
from schedulers.beat.tallier import Forecaster, Tallier
from schedulers.loops import Loop
from schedulers.presence import Presence
from schedulers.rabbitmq.inbox import Inbox
from schedulers.rabbitmq.notices import NoticePublisher
from schedulers.triggers.timers import Timers
from schedulers.triggers.watching.chore import Watching

every_beat: list[Callable[[], Loop]] = [
    Declarer,
    Sweep,
    Replanner,
    Ringer,
    Timers,
    Watching,
]
leader_only: list[Callable[[], Loop]] = [
    Admitter,
    Pruner,
    Tallier,
    Forecaster,
]


def of(presence: Presence, leadership: Leadership) -> list[Loop]:
    led = [Reaper(presence), *(make() for make in leader_only)]
    # Asked for only now, so that no other role imports beat.
    for app in apps.get_app_configs():
        led += getattr(app, "onbeat_leader_chores", list)()
    own = [make() for make in every_beat]
    if broker.is_rabbitmq():
        own.append(Inbox())
        led.append(NoticePublisher())
    return [*own, *(WhileLeading(leadership, chore) for chore in led)]
