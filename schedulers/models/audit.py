from dataclasses import dataclass
from typing import TYPE_CHECKING

from django.db import models

from schedulers.models.columns import JSONText

if TYPE_CHECKING:
    from schedulers.permissions import User


@dataclass(frozen=True)
class Actor:
    """Who asks for an operation, and through which interface."""

    #: "admin", "inbox", "api", "command", "python" or "queue".
    interface: str
    #: Nobody, for code that runs on the server.
    user: "User | None" = None

    def __str__(self) -> str:
        return self.user.get_username() if self.user else self.interface


PYTHON = Actor("python")


class AuditEntry(models.Model):
    """Who changed or ran what. It holds names, not keys, so that it outlives both."""

    at = models.DateTimeField(db_index=True)
    actor = models.CharField(max_length=254)
    interface = models.CharField(max_length=20)
    action = models.CharField(max_length=40)
    subject_type = models.CharField(max_length=40)
    subject_id = models.CharField(max_length=200)
    before = JSONText(null=True)
    after = JSONText(null=True)

    class Meta:
        default_permissions = ("view",)
        verbose_name_plural = "audit log"
        indexes = [models.Index(fields=["subject_type", "subject_id"], name="audit_of_subject")]

    def __str__(self) -> str:
        return f"{self.actor}: {self.action} {self.subject_type} {self.subject_id}"
