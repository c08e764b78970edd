"""Notices of permanent failures. Each is a row, written with the failure, until RabbitMQ has confirmed it."""

from collections.abc import Sequence
from datetime import datetime

from amqp import Message

from schedulers.beat.rabbitmq import queues
from schedulers.lifecycle import follow_ups
from schedulers.models import FailedNotice, FollowUp, SchedulerExecution
from schedulers.models.columns import json_text
from schedulers.process import broker
from schedulers.process.loops import Loop
from schedulers.text.json_types import JsonObject

BATCH = 100
PERSISTENT = 2


def note_failures(owed: Sequence[FollowUp], now: datetime) -> None:
    """The follower of dead letters."""
    failed = follow_ups.ended_runs(owed).values()
    FailedNotice.objects.bulk_create([FailedNotice(body=json_text(_notice(e)), created_at=now) for e in failed])


def _notice(execution: SchedulerExecution) -> JsonObject:
    """Its payload, published on the inbox, runs the job again."""
    if execution.scheduler_id is None:
        payload = execution.params["message"]
    else:
        payload = execution.payload
        payload["params_scheduler"] = json_text(payload.pop("params"))
    return {
        "payload": payload,
        "failed_reason": execution.failed_reason,
        "retry_count": execution.retry_count,
        "execution_id": execution.pk,
        "failed_at": execution.finished_at,
    }


class NoticePublisher(Loop):
    interval = 2.0

    def tick(self, now: datetime) -> float | None:
        if not (notices := list(FailedNotice.objects.order_by("pk")[:BATCH])):
            return None
        link = broker.Link(confirm_publish=True)
        with link.use() as connection:
            queue = queues.open_failed(connection)
            for notice in notices:
                message = Message(notice.body, content_type="application/json", delivery_mode=PERSISTENT)
                connection.default_channel.basic_publish(
                    message, exchange="", routing_key=queue, confirm_timeout=broker.TIMEOUT
                )
                notice.delete()
            connection.release()
        return 0.0
