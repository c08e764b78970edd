"""/schedulers. Wherever a path has an id, the scheduler's name will do."""

import json
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from schedulers import permissions
from schedulers.api import schemas
from schedulers.api.endpoints import Endpoint, Page, PageQuery, operation, route
from schedulers.errors import invalid
from schedulers.models import Scheduler
from schedulers.operations import records, runs, schedules, selection, stages
from schedulers.operations.fields import RunFields, SchedulerFields
from schedulers.text import parsing

EXAMPLE = {"description": "Morning greeting", "worker_id": 1, "schedule": "0 8 * * *", "timezone": "Europe/Berlin"}


class SchedulerQuery(PageQuery, selection.SchedulerFilter):
    pass


class Unchanged(parsing.Fields):
    version: parsing.Count | None = Field(None, description="Refuse with 409 unless it still has this `version`.")


def shown(scheduler: Scheduler) -> records.Record:
    return records.schedulers([scheduler])[0]


def writable(body: object) -> dict[str, object]:
    if not isinstance(body, Mapping):
        raise invalid(NON_FIELD_ERRORS, "Expected an object of fields.")
    if "state" in body and "id" not in body:
        raise invalid("state", "Is read-only. To pause a scheduler, set status or paused_until.")
    return {name: value for name, value in body.items() if name not in records.SCHEDULER_READ_ONLY}


def differs(sent: object, was: object) -> bool:
    # In params, 1 is not true, and the order of keys matters.
    return json.dumps(sent) != json.dumps(was) if isinstance(sent, dict | list) else sent != was


class Schedulers(Endpoint):
    @operation(permissions.VIEW, query=SchedulerQuery, returns=Page(schemas.Scheduler))
    def get(self, request: Request) -> Response:
        """List schedulers, oldest first"""
        return self.page(selection.schedulers(self.query), records.schedulers, newest_first=False)

    @operation(
        permissions.to("add", Scheduler),
        body=SchedulerFields | list[SchedulerFields],
        example=EXAMPLE,
        returns=schemas.Scheduler | list[schemas.Scheduler],
        status=201,
    )
    def post(self, request: Request) -> Response:
        """Create a scheduler, or a list of them

        A list is stored whole or not at all, and the answer is a list in the same order.
        """
        body: Any = request.data
        if not isinstance(body, list):
            return Response(shown(schedules.create(self.permitted(body), by=self.actor)), 201)
        parsing.check_length(body)
        items = []
        for index, item in enumerate(body):
            with parsing.item(index):
                items.append(self.permitted(item))
        return Response(records.schedulers(schedules.create_many(items, by=self.actor)), 201)

    def permitted(self, body: object) -> dict[str, object]:
        values = writable(body)
        permissions.check_scheduler(self.request.user, values)
        return values


class OneScheduler(Endpoint):
    @operation(permissions.VIEW, returns=schemas.Scheduler)
    def get(self, request: Request, id: str) -> Response:
        """Read a scheduler"""
        return Response(shown(schedules.get(id)))

    @operation(permissions.EDIT, query=Unchanged, body=SchedulerFields, example=EXAMPLE, returns=schemas.Scheduler)
    def put(self, request: Request, id: str) -> Response:
        """Replace a scheduler

        A field that is left out takes its default, except that the creator stays.
        """
        fields = SchedulerFields.model_fields
        return self.change(id, {name: field.default for name, field in fields.items() if name != "user_id_created"})

    @operation(
        permissions.OPERATE, query=Unchanged, body=SchedulerFields, example={"status": False}, returns=schemas.Scheduler
    )
    def patch(self, request: Request, id: str) -> Response:
        """Change the given fields of a scheduler

        `params` is replaced whole. An operator may change only `status` and `paused_until`; the rest needs an editor.
        """
        return self.change(id, {})

    @operation(permissions.to("delete", Scheduler), status=204)
    def delete(self, request: Request, id: str) -> Response:
        """Delete a scheduler

        Its waiting runs are cancelled, and its history stays.
        """
        schedules.delete(id, by=self.actor)
        return Response(status=204)

    def change(self, id: str, defaults: dict[str, object]) -> Response:
        scheduler = schedules.get(id)
        values = defaults | writable(self.request.data)
        if "id" in self.request.data:
            # The client is sending back what it read. Unchanged values, such as a handler's retry options, are not set.
            was = json.loads(records.as_json(shown(scheduler)))
            values = {name: value for name, value in values.items() if name not in was or differs(value, was[name])}
        permissions.check_scheduler(self.request.user, values, scheduler)
        is_patch = self.request.method == "PATCH"
        changed = schedules.update(scheduler, values, by=self.actor, version=self.query.version, may_restart=is_patch)
        return Response(shown(changed))


class Run(Endpoint):
    @operation(
        permissions.OPERATE,
        body=RunFields,
        example={"idempotency_key": "invoice-1042"},
        returns=schemas.ExecutionInFull,
        status=201,
    )
    def post(self, request: Request, id: str) -> Response:
        """Run a scheduler, even a paused one

        Giving or replacing `params` needs an editor. A repeated `idempotency_key` answers with the first execution.
        """
        asked = parsing.parse(RunFields, request.data)
        permissions.check_run(request.user, asked.params or asked.replace_params)
        return Response(records.execution_in_full(runs.run(id, asked.given(), by=self.actor)), 201)


class Pause(Endpoint):
    @operation(permissions.OPERATE, returns=schemas.Scheduler)
    def post(self, request: Request, id: str) -> Response:
        """Stop new runs; those already made go on"""
        return Response(shown(schedules.pause(id, by=self.actor)))


class Resume(Endpoint):
    @operation(permissions.OPERATE, returns=schemas.Scheduler)
    def post(self, request: Request, id: str) -> Response:
        """Resume from the next slot"""
        return Response(shown(schedules.resume(id, by=self.actor)))


class Promote(Endpoint):
    @operation(permissions.EDIT, body=SchedulerFields, example={"schedule": "0 6 * * *"}, returns=schemas.Scheduler)
    def post(self, request: Request, id: str) -> Response:
        """Move a scheduler from development to production

        The body is optional, and may give it a schedule or triggers in the same step.
        """
        scheduler, values = schedules.get(id), writable(request.data)
        permissions.check_scheduler(request.user, values, scheduler)
        return Response(shown(stages.promote(scheduler, values, by=self.actor)))


urlpatterns = [
    route("schedulers", Schedulers),
    route("schedulers/{id}", OneScheduler),
    route("schedulers/{id}/run", Run),
    route("schedulers/{id}/pause", Pause),
    route("schedulers/{id}/resume", Resume),
    route("schedulers/{id}/promote", Promote),
]
