"""What all of onbeat's commands share."""

from typing import Any

from django.core.exceptions import ImproperlyConfigured, ObjectDoesNotExist, ValidationError
from django.core.management.base import BaseCommand, CommandError
from django.db import Error as DatabaseError

from schedulers.errors import Conflict, sentence


class Command(BaseCommand):
    """A failure exits non-zero with one plain sentence."""

    # Django's checks load every URL and template, which would double a command's start-up.
    requires_system_checks: Any = []

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except (ValidationError, ObjectDoesNotExist, Conflict, ImproperlyConfigured) as error:
            raise CommandError(sentence(error)) from error
        except DatabaseError as error:
            cause = str(error).strip().split("\n")[0]
            raise CommandError(f"The database cannot be used ({cause}); is it running, and migrated?") from error
