"""Sending the alerts that wait. All that wait for one recipient go as one message."""

from datetime import datetime, timedelta

from django.db.models import Count, F, Max, Min, Q, QuerySet

from schedulers.conf import Setting
from schedulers.lifecycle import claims
from schedulers.process import clock
from schedulers.process.log import log, one_line
from workers.alerts import approvals, messages
from workers.delivery import mailer
from workers.delivery.message import Refused
from workers.delivery.sending import Sender
from workers.models import Alert, AlertRule

#: A message waits until this long has passed with nothing new for its recipient, so that a burst makes one digest.
QUIET = Setting("ONBEAT_ALERT_QUIET", 6.0)
LONGEST_GATHERING = timedelta(minutes=2)
# A recipient gets at most this many messages in this time. Later alerts wait for the next message.
MOST_MESSAGES, WITHIN = 5, timedelta(minutes=10)
# If a sender dies, another takes its alerts over after this long. It must be longer than any send.
CLAIM = timedelta(seconds=mailer.FINAL_REPLY_SECONDS + 120)
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 5, 300
GIVE_UP_AFTER = timedelta(days=3)

Medium, State = Alert.Medium, Alert.State
# The quickest medium goes first, so that a slow mail server holds up only mail.
ORDER: list[str] = [Medium.INBOX, Medium.CHANNEL, Medium.EMAIL]


def send_due(now: datetime) -> bool:
    """Returns whether any alert was waiting."""
    if not Alert.objects.filter(state=State.PENDING).exists():
        return False
    waiting = list(
        _unclaimed(now)
        .values("key", "medium")
        .annotate(
            first=Min("created_at"),
            last=Max("created_at"),
            due=Min("due_at"),
            urgent=Count("pk", filter=Q(event=AlertRule.Event.BEAT_SILENT)),
        )
    )
    lately = Alert.objects.filter(key__in=_unclaimed(now).values("key"), sent_at__gt=now - WITHIN)
    had = dict(lately.values_list("key").annotate(messages=Count("claim", distinct=True)))
    with Sender() as sender:
        for group in sorted(waiting, key=lambda group: ORDER.index(group["medium"])):
            gathered = (now - group["last"]).total_seconds() >= QUIET() or now - group["first"] >= LONGEST_GATHERING
            if group["due"] <= now and (group["urgent"] or (gathered and had.get(group["key"], 0) < MOST_MESSAGES)):
                _send(group["key"], sender)
    return True


def _unclaimed(now: datetime) -> QuerySet[Alert]:
    return Alert.objects.filter(Q(claim__isnull=True) | Q(due_at__lte=now), state=State.PENDING).order_by()


def _send(key: str, sender: Sender) -> None:
    now, token = clock.now(), claims.new_token()
    if not _unclaimed(now).filter(key=key).update(claim=token, due_at=now + CLAIM, attempts=F("attempts") + 1):
        return
    held = Alert.objects.filter(state=State.PENDING, key=key, claim=token)
    approvals.drop_decided(held)
    if (oldest := held.select_related("user", "channel").first()) is None:
        return

    def record(state: str) -> bool:
        return bool(held.update(state=state, sent_at=clock.now(), detail=""))

    try:
        sender.send(oldest, messages.message(held, oldest), record)
    except Refused as refusal:
        _postpone(oldest, held, refusal)


def _postpone(oldest: Alert, held: QuerySet[Alert], refusal: Refused) -> None:
    now = clock.now()
    hopeless = held if refusal.permanent else held.filter(created_at__lt=now - GIVE_UP_AFTER)
    if hopeless.update(state=State.FAILED, detail=str(refusal)):
        log.error("An alert to %s was not sent: %s", one_line(oldest.recipient), one_line(str(refusal)))
    delay = min(FIRST_RETRY_SECONDS * 2 ** min(oldest.attempts - 1, 20), LONGEST_RETRY_SECONDS)
    if held.update(claim=None, due_at=now + timedelta(seconds=delay), detail=str(refusal)) and oldest.attempts == 1:
        log.warning("An alert to %s waits, and is tried again: %s", one_line(oldest.recipient), one_line(str(refusal)))
