from django.db import models


class FailedNotice(models.Model):
    """A permanent failure that is still to be published on RabbitMQ."""

    #: As JSON.
    body = models.TextField()
    created_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()
