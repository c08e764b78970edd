from django.db import models


class Installation(models.Model):
    """One fact that all of an installation's processes share, such as the fingerprint of its secret key."""

    name = models.CharField(max_length=100, primary_key=True)
    value = models.TextField()

    class Meta:
        default_permissions = ()
