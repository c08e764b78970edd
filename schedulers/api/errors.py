"""What an operation raises, as a response. Bad input is `{field: [causes]}`, and anything else `{"detail": cause}`."""

from django.core.exceptions import NON_FIELD_ERRORS, ObjectDoesNotExist, SuspiciousOperation, ValidationError
from django.db import DataError
from django.http import UnreadablePostError
from rest_framework import views
from rest_framework.response import Response

from schedulers import db
from schedulers.errors import Conflict, error_message
from schedulers.process.log import log, one_line
from schedulers.timing.errors import TimingError

STATUSES: dict[type[Exception], int] = {
    ObjectDoesNotExist: 404,
    Conflict: 409,
    SuspiciousOperation: 400,
    UnreadablePostError: 400,
}


def respond(error: Exception, context: dict[str, object]) -> Response | None:
    if isinstance(error, TimingError):
        return Response({error.field: [str(error)]}, 400)
    if isinstance(error, ValidationError):
        causes = error.message_dict if hasattr(error, "error_dict") else {NON_FIELD_ERRORS: error.messages}
        return Response({name.replace(NON_FIELD_ERRORS, "non_field_errors"): c for name, c in causes.items()}, 400)
    if isinstance(error, DataError):
        cause = str(error).partition("\n")[0]
        return Response({"non_field_errors": [f"The database refused a value: {cause}"]}, 400)
    if isinstance(error, db.TRANSIENT):
        log.warning("A request found the database unusable: %s", one_line(error_message(error)))
        db.reconnect()
        cause = "The database is out of reach or busy. Try again."
        return Response({"detail": cause}, 503, headers={"Retry-After": "5"})
    for kind, status in STATUSES.items():
        if isinstance(error, kind):
            return Response({"detail": error_message(error)}, status)
    return views.exception_handler(error, context)
