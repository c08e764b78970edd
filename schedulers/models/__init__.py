from schedulers.models.access import ApiToken, LoginAttempt
from schedulers.models.attempt import Attempt, LogChunk
from schedulers.models.audit import AuditEntry
from schedulers.models.calendar import Calendar
from schedulers.models.data_source import DataSource
from schedulers.models.event import Event
from schedulers.models.execution import SchedulerExecution
from schedulers.models.follow_up import FollowUp
from schedulers.models.former_name import FormerName
from schedulers.models.installation import Installation
from schedulers.models.merged_request import MergedRequest
from schedulers.models.notice import FailedNotice
from schedulers.models.origin import Origin
from schedulers.models.periodic import PeriodicTaskState
from schedulers.models.process import Leader, Process
from schedulers.models.queue import AdmissionLock, ConcurrencyLimit, PausedQueue, RateCharge, UnservedQueue
from schedulers.models.reception import Reception
from schedulers.models.reminder import Reminder
from schedulers.models.report import Report
from schedulers.models.scheduler import Scheduler
from schedulers.models.service import Service, ServiceLogChunk
from schedulers.models.stats import RollupMark, Stat
from schedulers.models.step import Step
from schedulers.models.submission import Submission
from schedulers.models.trigger import HeldCause, Period, Receipt, Trigger
from schedulers.models.watcher import WatchedFile, Watcher
from schedulers.models.worker import Worker

Target = Report | Worker | Reminder
TARGETS: dict[str, type[Target]] = {"report": Report, "worker": Worker, "reminder": Reminder}

__all__ = [
    "TARGETS",
    "AdmissionLock",
    "ApiToken",
    "Attempt",
    "AuditEntry",
    "Calendar",
    "ConcurrencyLimit",
    "DataSource",
    "Event",
    "FailedNotice",
    "FollowUp",
    "FormerName",
    "HeldCause",
    "Installation",
    "Leader",
    "LogChunk",
    "LoginAttempt",
    "MergedRequest",
    "Origin",
    "PausedQueue",
    "Period",
    "PeriodicTaskState",
    "Process",
    "RateCharge",
    "Receipt",
    "Reception",
    "Reminder",
    "Report",
    "RollupMark",
    "Scheduler",
    "SchedulerExecution",
    "Service",
    "ServiceLogChunk",
    "Stat",
    "Step",
    "Submission",
    "Target",
    "Trigger",
    "UnservedQueue",
    "WatchedFile",
    "Watcher",
    "Worker",
]
