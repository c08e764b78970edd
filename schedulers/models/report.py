from django.db import models


class Report(models.Model):
    """Something to build and deliver."""

    kind = "report"

    name = models.CharField(max_length=200, unique=True)
    controller = models.CharField(max_length=200, blank=True, default="", db_default="")

    class Meta:
        db_table = "Report"

    def __str__(self) -> str:
        return self.name
