"""/approvals, and deciding one."""

from rest_framework.request import Request
from rest_framework.response import Response

from schedulers import permissions
from schedulers.api import schemas
from schedulers.api.endpoints import Endpoint, Page, PageQuery, operation, route
from schedulers.models import Step
from schedulers.pipelines import approvals
from schedulers.pipelines.approvals import DecisionFields


class Decision(schemas.Shape):
    execution_id: int
    step: str
    approved: bool
    by: str
    at: str
    comment: str


class Approvals(Endpoint):
    @operation(permissions.USER, query=PageQuery, returns=Page(approvals.Approval))
    def get(self, request: Request) -> Response:
        """List the approvals that runs wait for, oldest first

        Somebody with no role sees those that their own groups are asked for.
        """
        return self.page(approvals.visible_to(request.user).order_by(), approvals.described, newest_first=False)


class Approve(Endpoint):
    @operation(permissions.USER, body=DecisionFields, example={"comment": "The figures match."}, returns=Decision)
    def post(self, request: Request, id: str) -> Response:
        """Give the approval that a run waits for

        It needs a member of the approval's group or, if it names none, an operator. The first decision stands.
        """
        return _decided(approvals.decide(id, True, request.data, by=self.actor))


class Reject(Endpoint):
    @operation(permissions.USER, body=DecisionFields, example={"comment": "March is missing."}, returns=Decision)
    def post(self, request: Request, id: str) -> Response:
        """Refuse the approval that a run waits for"""
        return _decided(approvals.decide(id, False, request.data, by=self.actor))


def _decided(step: Step) -> Response:
    """Answer with the decision alone, since the approver may have no right to read the run."""
    return Response({"execution_id": step.execution_id, "step": step.name, **(step.result or {})})


urlpatterns = [
    route("approvals", Approvals),
    route("executions/{id}/approve", Approve),
    route("executions/{id}/reject", Reject),
]
