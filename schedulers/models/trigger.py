from django.db import models


class Trigger(models.Model):
    """One condition that starts a scheduler."""

    scheduler = models.ForeignKey("Scheduler", models.CASCADE, db_constraint=False, related_name="conditions")
    # Set when the end of this scheduler's runs matters; the lifecycle then finishes them in a full transaction.
    upstream = models.ForeignKey("Scheduler", models.DO_NOTHING, db_constraint=False, null=True, related_name="+")
