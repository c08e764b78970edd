from django.db import models


class Report(models.Model):
    """Something to build and deliver: by a controller in Python, or by a query."""

    kind = "report"

    name = models.CharField(max_length=200, unique=True, help_text="The title that recipients see.")
    controller = models.CharField(
        max_length=200, blank=True, default="", db_default="", help_text="The name of a ReportController class."
    )
    data_source = models.ForeignKey(
        "DataSource", models.PROTECT, null=True, blank=True, related_name="reports", help_text="Where the query runs."
    )
    query = models.TextField(
        blank=True,
        default="",
        db_default="",
        help_text="One SELECT, in place of a controller. :name stands for that entry of report_params.",
    )

    class Meta:
        db_table = "Report"

    def __str__(self) -> str:
        return self.name
