"""Sending mail through whichever backend Django is set to use."""

import smtplib
from collections.abc import Sequence
from contextlib import suppress
from email import encoders
from email.mime.base import MIMEBase
from email.utils import make_msgid, parseaddr
from typing import Any, Self

from django.conf import settings
from django.core.mail import EmailMultiAlternatives, get_connection
from django.core.mail.backends import console, dummy
from django.template.loader import render_to_string
from django.utils.encoding import punycode

from workers.delivery.message import Message, Refused, TooLarge

TOO_LARGE = 552
CLOSING = 421
# After this many broken connections in a row, the other recipients do not each wait for a timeout.
BREAKS = 3


def new_message_id() -> str:
    domain = parseaddr(settings.DEFAULT_FROM_EMAIL)[1].rpartition("@")[2] or "localhost"
    return make_msgid(domain=punycode(domain))


def attachment(name: str, content: bytes, content_type: str) -> MIMEBase:
    """Encoded once for all recipients, and always as base64: as text, a CSV's line ends would be rewritten."""
    part = MIMEBase(*content_type.split("/"))
    part.set_payload(content)
    encoders.encode_base64(part)
    part.add_header("Content-Disposition", "attachment", filename=name if name.isascii() else ("utf-8", "", name))
    return part


def html(message: Message) -> str:
    return render_to_string("onbeat/mail.html", {"message": message})


class Mailer:
    """A context manager. One connection serves every message, and is opened again if it breaks."""

    def __init__(self) -> None:
        self._backend: Any = None
        self._breaks = 0
        self._hopeless: Refused | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._close()

    def send(
        self, address: str, message: Message, *, message_id: str = "", attachments: Sequence[MIMEBase] = ()
    ) -> bool:
        """Returns False if the backend only saves mail. Raises Refused. A retry should repeat its `message_id`."""
        if self._hopeless:
            raise self._hopeless
        mail = _compose(address, message, message_id or new_message_id(), attachments)
        backend = self._open()
        try:
            taken = backend.send_messages([mail])
        except Exception as error:
            refusal = _refusal(error)
            if _reply(error)[0] in (0, CLOSING) and not refusal.permanent:
                self._close()
                self._breaks += 1
                self._hopeless = refusal if self._breaks >= BREAKS else None
            raise refusal from error
        if taken == 0:
            raise Refused("The mail backend did not take the message.")
        self._breaks = 0
        return not isinstance(backend, console.EmailBackend | dummy.EmailBackend)

    def _open(self) -> Any:
        if self._backend is None:
            try:
                self._backend = get_connection()
                self._backend.open()
            except Exception as error:
                self._close()
                self._hopeless = _refusal(error)
                raise self._hopeless from error
        return self._backend

    def _close(self) -> None:
        backend, self._backend = self._backend, None
        if backend is not None:
            # What was taken stays taken, however the server says goodbye.
            with suppress(OSError):
                backend.close()


def _compose(address: str, message: Message, message_id: str, attachments: Sequence[MIMEBase]) -> Any:
    text = "\n\n".join(filter(None, [message.title, message.as_text(), message.footer and f"-- \n{message.footer}"]))
    # Marked as automatic, so that out-of-office replies stay away.
    headers = {"Message-ID": message_id, "Auto-Submitted": "auto-generated", "X-Auto-Response-Suppress": "OOF"}
    mail = EmailMultiAlternatives(message.subject_line, text + "\n", to=[address], headers=headers)
    mail.attach_alternative(html(message), "text/html")
    for part in attachments:
        mail.attach(part)
    return mail


def _reply(error: Exception) -> tuple[int, str]:
    """The SMTP reply that an error carries, or code 0."""
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        code, words = next(iter(error.recipients.values()))
    elif isinstance(error, smtplib.SMTPResponseException):
        code, words = error.smtp_code, error.smtp_error  # type: ignore[assignment]
    else:
        return 0, str(error) or type(error).__name__
    return max(code, 0), words.decode(errors="replace") if isinstance(words, bytes) else words


def _refusal(error: Exception) -> Refused:
    code, words = _reply(error)
    if code:
        return (TooLarge if code == TOO_LARGE else Refused)(f"{code} {words}", permanent=code >= 500)
    if isinstance(error, OSError):
        return Refused(f"The mail server is out of reach: {words}")
    # Django raises ValueError for an address that cannot be written in a header.
    return Refused(f"{type(error).__name__}: {words}", permanent=isinstance(error, ValueError))
