"""A message on the inbox becomes one execution: a manual run, or else a dead letter that says what is wrong."""

import hashlib
import secrets
from typing import Literal

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError

from schedulers import conf, db
from schedulers.errors import Conflict, NotFound, error_message, invalid
from schedulers.lifecycle import rejection
from schedulers.models.audit import Actor
from schedulers.operations import runs, schedules
from schedulers.planning import validity
from schedulers.process import clock
from schedulers.process.log import log
from schedulers.text import json_input, parsing
from schedulers.text.json_types import JsonObject


class MessageFields(parsing.Fields):
    type: Literal["report", "worker", "reminder"]
    id: parsing.Id
    scheduler_id: parsing.Id
    #: An object, or the JSON text of one.
    params_scheduler: JsonObject | str | None = None


def accept(body: bytes, message_id: str | None = None) -> None:
    """Once this returns, the message is on record. It raises only if storing it may work later."""
    digest = hashlib.sha256(message_id.encode(errors="replace")).hexdigest()[:40] if message_id else None
    try:
        _run(body, digest)
        return
    except (ValidationError, NotFound, Conflict) as error:
        cause = error_message(error)
    except Exception as error:
        if db.is_transient(error):
            raise
        # It would fail in the same way each time, and hold up the messages behind it.
        log.exception("A message could not be run")
        cause = f"{type(error).__name__}: {error_message(error)}"
    rejection.reject(
        f"message-{digest or secrets.token_hex(16)}", body, f"The message is malformed. {cause}", clock.now()
    )


def _run(body: bytes, digest: str | None) -> None:
    if len(body) > conf.MAX_REQUEST_BYTES:
        raise invalid(NON_FIELD_ERRORS, f"It is past the limit of {conf.MAX_REQUEST_BYTES // 2**20} MB.")
    message = parsing.parse(MessageFields, json_input.read(body, NON_FIELD_ERRORS))
    scheduler = schedules.get(message.scheduler_id)
    validity.check_target(scheduler)
    target = scheduler.target
    if (message.type, message.id) != (target.kind, target.pk):
        named = f"{message.type} {message.id}"
        raise invalid(NON_FIELD_ERRORS, f"Scheduler {scheduler.pk} runs {target.kind} {target.pk}, not {named}.")
    params: object = message.params_scheduler
    if isinstance(params, str):
        params = json_input.read(params, "params_scheduler") if params.strip() else None
    request = {"params": params, "idempotency_key": digest and f"message-{digest}"}
    runs.run(scheduler.pk, {name: value for name, value in request.items() if value is not None}, by=Actor("queue"))
