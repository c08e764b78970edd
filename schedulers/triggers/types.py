"""One class for each type of condition, read by validation, the admin, files, `why` and a command's variables."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from django.core.exceptions import ValidationError
from pydantic import Field

from schedulers.errors import invalid
from schedulers.models import Scheduler, Trigger, Watcher
from schedulers.text import parsing
from schedulers.text.json_types import JsonObject
from schedulers.text.parsing import Fields, Id, Name, Text
from schedulers.timing import expressions, forms
from schedulers.timing.errors import TimingError
from schedulers.triggers import matching, topics

#: What a run is told of one thing that set it off. Its `type` is that of the condition that it met.
Cause = JsonObject
Match = Annotated[dict[Name, Any], Field(max_length=20)]

#: The fields that hold an id, each with what it is the id of.
REFERENCES: dict[str, type[Scheduler] | type[Watcher]] = {"scheduler_id": Scheduler, "watcher_id": Watcher}
ENDINGS = {"success": "Success", "failure": "Failure for good", "any": "Either"}
MATCH = Field(
    None,
    title="Only with",
    description="The top-level keys of the payload or result, and their values.",
    examples=[{"region": "eu"}],
)


class Source(NamedTuple):
    """What a condition listens to, when that is not a single scheduler."""

    kind: str
    #: A row's id, or else the label.
    id: int | str
    label: str


class Condition(Fields):
    #: The choice in the admin's form, and what a list calls one.
    label: ClassVar[str]
    noun: ClassVar[str]
    #: The key of a cause that `match` applies to.
    matched: ClassVar[str] = ""
    #: The variables that a command gets, each with the key of the cause that it holds.
    variables: ClassVar[dict[str, str]] = {}

    def entry(self) -> JsonObject:
        """As it is stored."""
        return {name: value for name, value in self.given().items() if value not in (None, {})}

    def topic(self) -> str:
        raise NotImplementedError

    def check(self, upstream: Scheduler | None) -> None:
        """Check the rules that the fields' types cannot express. `upstream` is the scheduler that it names, if any."""

    def describe(self, row: Trigger) -> str:
        """Such as "load succeeds"."""
        raise NotImplementedError

    def obstacle(self, row: Trigger) -> str:
        """What keeps it from being met, if anything is known to."""
        return ""

    def source(self, row: Trigger) -> Source:
        raise NotImplementedError

    def edge_label(self) -> str:
        return ""

    @staticmethod
    def summary(cause: Cause) -> str:
        """Such as "load succeeded (execution 7)"."""
        raise NotImplementedError


class _OfUpstream(Condition):
    matched = "result"
    variables = {"ONBEAT_UPSTREAM_EXECUTION_ID": "execution_id", "ONBEAT_UPSTREAM_RESULT": "result"}

    def obstacle(self, row: Trigger) -> str:
        if row.upstream_id and not row.upstream:
            return "That can never happen, so change the condition."
        if (upstream := row.upstream) and upstream.stage == Scheduler.Stage.DEVELOPMENT:
            return f"{upstream} is in development, and sets off nothing until it is promoted."
        return f"{upstream} is paused." if upstream and not upstream.status else ""

    def source(self, row: Trigger) -> Source:
        label = row.entry.get("app", "a deleted scheduler")
        return Source("app", label, label)


class JobCondition(_OfUpstream):
    label, noun = "A job ends", "a job"

    type: Literal["job"]
    scheduler_id: Id = Field(title="Job")
    on: Literal["success", "failure", "any"] = Field("success", title="In")
    match: Match | None = MATCH

    def topic(self) -> str:
        return topics.job(self.scheduler_id, self.on)

    def check(self, upstream: Scheduler | None) -> None:
        if self.match and self.on != "success":
            raise invalid("match", "Only a success has a result to match.")

    def describe(self, row: Trigger) -> str:
        ending = {"success": "succeeds", "failure": "fails for good", "any": "succeeds or fails for good"}[self.on]
        return f"{row.upstream or 'a deleted scheduler'} {ending}{matching.in_words(self.match)}"

    def edge_label(self) -> str:
        return self.on + matching.in_words(self.match)

    @staticmethod
    def summary(cause: Cause) -> str:
        return f"{cause['scheduler']} {cause['state']} (execution {cause['execution_id']})"


class ProcessCondition(_OfUpstream):
    label, noun = "A step succeeds", "a step"

    type: Literal["process"]
    scheduler_id: Id | None = Field(None, title="Job")
    app: Annotated[Name, Field(max_length=100)] | None = Field(None, title="Or any job of the app")
    step: Name = Field(title="Step")
    match: Match | None = MATCH

    def topic(self) -> str:
        return topics.step(self.scheduler_id or self.app, self.step)

    def check(self, upstream: Scheduler | None) -> None:
        if (self.scheduler_id is None) == (self.app is None):
            raise ValidationError("Give either scheduler_id or app.")
        if upstream and lacks_step(upstream, self.step):
            steps = declared_steps(upstream)
            known = f"Its steps are {', '.join(steps)}." if steps else "It has no steps."
            raise invalid("step", f"{upstream} has no step {self.step!r}. {known}")

    def obstacle(self, row: Trigger) -> str:
        if self.app:
            return _obstacle_of_app(self.app, self.step)
        is_gone = row.upstream and lacks_step(row.upstream, self.step)
        return f"{row.upstream} no longer has that step, so change the condition." if is_gone else super().obstacle(row)

    def describe(self, row: Trigger) -> str:
        whose = f"any job of {self.app}" if self.app else row.upstream or "a deleted scheduler"
        return f"the step {self.step} of {whose} succeeds{matching.in_words(self.match)}"

    def edge_label(self) -> str:
        return f"step {self.step}{matching.in_words(self.match)}"

    @staticmethod
    def summary(cause: Cause) -> str:
        return f"the step {cause['step']} of {cause['scheduler']} succeeded (execution {cause['execution_id']})"


class WatcherCondition(Condition):
    label, noun = "A file or feed arrives", "a file"
    variables = {"ONBEAT_FILE": "path"}

    type: Literal["watcher"]
    watcher_id: Id = Field(title="Watcher")

    def topic(self) -> str:
        return topics.watcher(self.watcher_id)

    def describe(self, row: Trigger) -> str:
        return f"a {'feed' if row.watcher and row.watcher.kind == 'adobe_feed' else 'file'} reaches {row.watcher}"

    def obstacle(self, row: Trigger) -> str:
        if (watcher := row.watcher) is None:
            return ""
        if not watcher.status or watcher.error:
            return f"{watcher} is failing: {watcher.error}" if watcher.status else f"{watcher} is switched off."
        waiting = watcher.files.filter(state="waiting").exclude(reason="").order_by("pk").first()
        return f"{waiting.name} is not complete: {waiting.reason}" if waiting else ""

    def source(self, row: Trigger) -> Source:
        return Source("watcher", self.watcher_id, str(row.watcher))

    @staticmethod
    def summary(cause: Cause) -> str:
        return f"{cause['name']} reached {cause['watcher']}"


class EventCondition(Condition):
    label, noun = "An event is sent", "an event"
    matched = "payload"
    variables = {"ONBEAT_EVENT": "name", "ONBEAT_EVENT_PAYLOAD": "payload"}

    type: Literal["event"]
    name: Name = Field(title="Event name")
    match: Match | None = MATCH

    def topic(self) -> str:
        return topics.event(self.name)

    def describe(self, row: Trigger) -> str:
        return f"the event {self.name} is sent{matching.in_words(self.match)}"

    def source(self, row: Trigger) -> Source:
        return Source("event", self.name, self.name)

    def edge_label(self) -> str:
        return matching.in_words(self.match).strip()

    @staticmethod
    def summary(cause: Cause) -> str:
        return f"the event {cause['name']} was sent"


class TimeCondition(Condition):
    label, noun = "A time comes", "a time"

    type: Literal["time"]
    schedule: Annotated[Text, Field(min_length=1, max_length=1000)] = Field(title="Cron", examples=["0 6 * * *"])

    def topic(self) -> str:
        return topics.digest("time", self.schedule)

    def check(self, upstream: Scheduler | None) -> None:
        try:
            expressions.parse(self.schedule)
        except TimingError as error:
            raise invalid("schedule", str(error)) from None

    def describe(self, row: Trigger) -> str:
        return f"the time {forms.time_of_day(self.schedule) or self.schedule} comes"

    def source(self, row: Trigger) -> Source:
        return Source("time", self.schedule, forms.time_of_day(self.schedule) or self.schedule)

    @staticmethod
    def summary(cause: Cause) -> str:
        return f"the {'deadline' if cause['deadline'] else 'time'} {cause['at']} came"


TYPES: dict[str, type[Condition]] = {
    "job": JobCondition,
    "process": ProcessCondition,
    "watcher": WatcherCondition,
    "event": EventCondition,
    "time": TimeCondition,
}


def parse(values: object) -> Condition:
    """For an entry that has not been checked."""
    if not isinstance(values, dict) or (fields := TYPES.get(str(values.get("type")))) is None:
        raise invalid("type", f"Must be one of {', '.join(TYPES)}.")
    return parsing.parse(fields, values)


def of(entry: JsonObject) -> Condition:
    """For an entry that has been checked."""
    return TYPES[entry["type"]].model_construct(**entry)


def summary(cause: Cause) -> str:
    return TYPES[cause["type"]].summary(cause)


def declared_steps(scheduler: Scheduler) -> list[str]:
    """The steps that it is known to run. A handler names its own only as it runs."""
    names = scheduler.worker.step_names if scheduler.worker else []
    return [name for name in names if not isinstance(scheduler.steps, list) or name in scheduler.steps]


def lacks_step(scheduler: Scheduler, step: str) -> bool:
    """Whether it is certain never to run that step. A handler or a report may run any."""
    declares = scheduler.worker and (scheduler.worker.steps or scheduler.worker.command)
    return bool(declares) and step not in declared_steps(scheduler)


def _obstacle_of_app(app: str, step: str) -> str:
    """An app is only a label, which a condition may name before any scheduler has it, and after the last has gone."""
    members = Scheduler.objects.filter(app=app).select_related("worker")
    has_step = False
    for member in members.iterator(chunk_size=100):
        if not lacks_step(member, step):
            if member.status and member.stage == Scheduler.Stage.PRODUCTION:
                return ""
            has_step = True
    if has_step:
        return f"Each job of {app} that may run that step is paused or in development."
    lack = f"No job of {app} has that step" if members.exists() else f"The app {app} has no scheduler"
    return f"{lack}, so add one or change the condition."
