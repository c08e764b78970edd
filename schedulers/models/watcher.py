from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from schedulers.conf import TIMEZONE
from schedulers.process import clock

DAY = 86400
LONGEST_INTERVAL = 31 * DAY


class Watcher(models.Model):
    """A place that is polled for files. Save it with `watchers.editing.save`."""

    class Kind(models.TextChoices):
        FILE = "file", "Files"
        ADOBE_FEED = "adobe_feed", "Adobe Analytics feed"

    secret_fields = ("claim", "quiet_listing")

    name = models.CharField(max_length=200, unique=True)
    kind = models.CharField(max_length=12, choices=Kind, default="file")
    location = models.CharField(
        max_length=1000, help_text="A folder: an absolute path, or an s3://, gs://, sftp:// or ftp:// URL."
    )
    pattern = models.CharField(
        max_length=500,
        default="*",
        help_text="A glob below the location, such as sales_{{date}}*.csv. For a feed, of the manifest's name.",
    )
    credentials = models.CharField(
        max_length=100, blank=True, help_text="NAME, for the setting ONBEAT_CREDENTIALS_NAME. Never the secret itself."
    )
    interval = models.FloatField(
        default=30,
        validators=[MinValueValidator(0.1), MaxValueValidator(LONGEST_INTERVAL)],
        help_text="Seconds between polls.",
    )
    settle = models.FloatField(
        default=5,
        validators=[MinValueValidator(0), MaxValueValidator(DAY)],
        help_text="Seconds for which a file's size and time must stay the same.",
    )
    marker = models.CharField(
        max_length=200,
        blank=True,
        help_text="Wait for a marker beside the file: _SUCCESS, or *.done, where * is the file's name.",
    )
    batch = models.BooleanField(default=False, help_text="Files that arrive together make one run, not one each.")
    timezone = models.CharField(max_length=64, blank=True, help_text="The zone of the pattern's dates.")
    status = models.BooleanField("enabled", default=True)

    watching_since = models.DateTimeField(default=clock.now, editable=False)
    surveyed = models.BooleanField(default=False, editable=False, help_text="What was already there is on record.")
    polled_at = models.DateTimeField(null=True, editable=False, help_text="When it was last listed.")
    fired_at = models.DateTimeField(null=True, editable=False)
    error = models.TextField(blank=True, editable=False, help_text="Why the last poll failed.")
    failing_since = models.DateTimeField(null=True, editable=False)
    next_poll_at = models.DateTimeField(default=clock.now, editable=False, db_index=True)
    # The poll in progress. Nothing that it found is recorded without this token.
    claim = models.BigIntegerField(null=True, editable=False)
    # A digest of the last listing that left nothing waiting. The same listing again needs no more work.
    quiet_listing = models.CharField(max_length=32, blank=True, editable=False)

    def __str__(self) -> str:
        return self.name

    @property
    def zone_name(self) -> str:
        return self.timezone or TIMEZONE()


class WatchedFile(models.Model):
    """The version of a file that a watcher last saw, and what became of it."""

    class State(models.TextChoices):
        EXISTING = "existing", "Already there"
        WAITING = "waiting", "Not complete yet"
        FIRED = "fired", "Fired"

    secret_fields = ("name_digest", "rejected")

    watcher = models.ForeignKey(Watcher, models.CASCADE, db_index=False, related_name="files")
    name = models.TextField(help_text="Its path below the location.")
    name_digest = models.CharField(max_length=32)
    version = models.CharField(max_length=255)
    state = models.CharField(max_length=10, choices=State)
    since = models.DateTimeField(help_text="When it took this version or state.")
    reason = models.TextField(blank=True, help_text="What it waits for.")
    # A digest of the files of a feed that failed its checksums, which are not read again until one changes.
    rejected = models.CharField(max_length=32, blank=True)
    gone_at = models.DateTimeField(null=True, help_text="When it was first missing from the location.")

    class Meta:
        default_permissions = ()
        # The files that wait.
        indexes = [models.Index(fields=["watcher", "state"], name="watched_file_state")]
        constraints = [models.UniqueConstraint(fields=["watcher", "name_digest"], name="watched_file_once")]

    def __str__(self) -> str:
        return self.name

    @property
    def is_about_to_fire(self) -> bool:
        """Somebody has fired it by hand, so it waits for nothing but the next poll."""
        return self.state == self.State.WAITING and not self.reason
