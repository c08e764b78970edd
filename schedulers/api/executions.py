"""/executions and /dead-letters."""

from datetime import datetime

from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from schedulers import permissions
from schedulers.api import schemas
from schedulers.api.endpoints import Endpoint, Limit, Page, PageQuery, each, operation, route
from schedulers.models import SchedulerExecution
from schedulers.operations import history, records, reruns, runs, search, selection
from schedulers.operations.param_edits import Edit
from schedulers.text import parsing
from schedulers.text.json_types import JsonObject

READ = permissions.to("view", SchedulerExecution)


class ExecutionQuery(search.Query):
    limit: Limit = 100


class SearchPage(schemas.Shape):
    searched_back_to: datetime | None = Field(
        None, description="Only if the search ran out of time: how far back it looked. `next` goes on from there."
    )


class DeadLetterQuery(PageQuery, selection.DeadLetterFilter):
    pass


class RetryFields(parsing.Fields):
    params: JsonObject | None = Field(None, description="Its top-level keys replace the execution's.")
    replace_params: bool = Field(False, description="Retry with `params` alone, and none of the execution's.")


class RerunFields(parsing.Fields):
    from_step: parsing.Name | None = Field(None, description="The steps before this one keep their results.")


class LogQuery(parsing.Fields):
    step: parsing.Name | None = Field(None, description="Only this step's output.")


class Log(schemas.Shape):
    text: str


class Executions(Endpoint):
    @operation(READ, query=ExecutionQuery, returns=Page(schemas.Execution, more=SearchPage))
    def get(self, request: Request) -> Response:
        """List executions, newest first

        With `since` or `until`, the order is that of `scheduled_for`. With `log`, each has its matching `log_lines`.
        A search that runs out of time gives a short or empty page with a `next`.
        """
        found = search.find(self.query, self.query.limit)
        response = self.listed(found.as_records(), found.cursor)
        if found.searched_back_to:
            response.data["searched_back_to"] = found.searched_back_to
        return response


class OneExecution(Endpoint):
    @operation(READ, returns=schemas.ExecutionInFull)
    def get(self, request: Request, id: str) -> Response:
        """Read an execution, with its attempts and steps"""
        return Response(records.execution_in_full(runs.get(id)))


class Logs(Endpoint):
    @operation(READ, query=LogQuery, returns=Log)
    def get(self, request: Request, id: str) -> Response:
        """Read the output of every attempt so far"""
        return Response({"text": history.log_text(runs.get(id), self.query.step)})


class Cancel(Endpoint):
    @operation(permissions.OPERATE, returns=schemas.ExecutionInFull)
    def post(self, request: Request, id: str) -> Response:
        """Cancel an unfinished execution

        One that is running stays `running` until its process has stopped.
        """
        return Response(records.execution_in_full(runs.cancel(id, by=self.actor)))


class Retry(Endpoint):
    @operation(
        permissions.OPERATE, body=RetryFields, example={"params": {"region": "EU"}}, returns=schemas.ExecutionInFull
    )
    def post(self, request: Request, id: str) -> Response:
        """Give a failed execution a new round of attempts

        Giving or replacing `params` needs an editor.
        """
        asked = parsing.parse(RetryFields, request.data)
        params = Edit(asked.params or {}) if asked.replace_params else asked.params
        permissions.check_run(request.user, params)
        return Response(records.execution_in_full(runs.retry(id, params, by=self.actor)))


class Rerun(Endpoint):
    @operation(
        permissions.OPERATE,
        body=RerunFields,
        example={"from_step": "load"},
        returns=schemas.ExecutionInFull,
        status=201,
    )
    def post(self, request: Request, id: str) -> Response:
        """Run a finished execution again, as a new one for the same slot"""
        from_step = parsing.parse(RerunFields, request.data).from_step
        return Response(records.execution_in_full(reruns.rerun(id, from_step, by=self.actor)), 201)


class Dismiss(Endpoint):
    @operation(permissions.OPERATE, returns=schemas.ExecutionInFull)
    def post(self, request: Request, id: str) -> Response:
        """Take a dead letter off the list; it stays in the history"""
        return Response(records.execution_in_full(runs.dismiss(id, by=self.actor)))


class DeadLetters(Endpoint):
    @operation(READ, query=DeadLetterQuery, returns=Page(schemas.DeadLetter))
    def get(self, request: Request) -> Response:
        """List the failed executions that nobody has retried or dismissed"""
        return self.page(selection.dead_letters(self.query), each(records.dead_letter))


urlpatterns = [
    route("executions", Executions),
    route("executions/{id}", OneExecution),
    route("executions/{id}/logs", Logs),
    route("executions/{id}/cancel", Cancel),
    route("executions/{id}/retry", Retry),
    route("executions/{id}/rerun", Rerun),
    route("executions/{id}/dismiss", Dismiss),
    route("dead-letters", DeadLetters),
]
