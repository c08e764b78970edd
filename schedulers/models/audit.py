from django.db import models

from schedulers.models.columns import JSONText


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
