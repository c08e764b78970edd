from django.db import models


class Service(models.Model):
    """What supervisors know of one always-on scheduler. Only the holder of its lease may run a copy."""

    class State(models.TextChoices):
        RUNNING = "running"
        RESTARTING = "restarting"
        STOPPING = "stopping"
        STOPPED = "stopped"

    # It outlives its scheduler until the copy has been stopped.
    scheduler = models.OneToOneField(
        "Scheduler", models.DO_NOTHING, db_constraint=False, primary_key=True, related_name="service"
    )
    lease_id = models.BigIntegerField(null=True)
    supervisor = models.CharField(max_length=255, blank=True)
    state = models.CharField(max_length=10, choices=State, default=State.STOPPED)
    started_at = models.DateTimeField(null=True)
    restart_at = models.DateTimeField(null=True)
    restart_requests = models.PositiveIntegerField(default=0)
    starts = models.PositiveIntegerField(default=0)
    restarts = models.PositiveIntegerField(default=0, help_text="Starts that followed an end nobody asked for.")
    crashes = models.PositiveIntegerField(default=0, help_text="Ends in a row, with no steady run between them.")
    crash_loop_since = models.DateTimeField(null=True, help_text="Set once for each crash loop, until it is over.")
    last_exit = models.TextField(blank=True)
    last_exit_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ("view",)

    def __str__(self) -> str:
        return f"Service {self.pk}"


class ServiceLogChunk(models.Model):
    """A piece of a service's output. The oldest are deleted as new ones come."""

    service = models.ForeignKey(Service, models.CASCADE, db_index=False, related_name="log_chunks")
    position = models.BigIntegerField()
    data = models.BinaryField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["service", "position"], name="service_log_in_order")]
