"""Handing mail to Django's mail backend, at a pace that the server accepts."""

import selectors
import smtplib
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from email.message import Message as Part
from functools import partial
from typing import Any

import django
from django.conf import settings
from django.core import mail as django_mail
from django.core.mail.backends import console, dummy
from django.core.mail.backends.base import BaseEmailBackend
from django.utils.module_loading import import_string

from workers.delivery import mail, mail_errors
from workers.delivery.message import Message, Refused, Throttled, Unanswered, Unavailable

#: The seconds to wait between tries at one message while the server throttles. Together they outlast a minute's limit.
PAUSES = (1, 2, 4, 8, *[10] * 8)
#: How long a server may take to accept a message that it has received (RFC 5321, section 4.5.3.2.6).
FINAL_REPLY_SECONDS = 600
#: How much longer that wait lasts once the job is told to stop. The outcome must be recorded before it is killed.
STOPPING_SECONDS = 5
#: A connection that breaks after this much of that wait was probably cut for being idle, and would be cut again.
IDLE_SECONDS = 10
#: After this many messages in a row find the server unavailable, the rest are refused without a try.
MOST_FAILURES = 3
# Anymail's statuses for a recipient whom the service has suppressed, or cannot read.
REJECTED = {"rejected", "invalid", "failed"}

#: Waits for some seconds, and returns true if it was told to stop instead.
Wait = Callable[[float], bool]


def _backend_path() -> str:
    # From Django 6.1 a project may set MAILERS, and the EMAIL_ settings then do not exist.
    if (mailers := getattr(settings, "MAILERS", None)) is None or hasattr(settings, "EMAIL_BACKEND"):
        return settings.EMAIL_BACKEND
    return mailers.get("default", {}).get("BACKEND", "django.core.mail.backends.smtp.EmailBackend")


def only_saves() -> bool:
    """Whether the backend writes mail to files, to the console or nowhere."""
    return issubclass(import_string(_backend_path()), console.EmailBackend | dummy.EmailBackend)


class Mailer:
    """One connection serves every message, and is opened again when it breaks. Without `wait` it never pauses."""

    def __init__(self, wait: Wait | None = None, stopped: Callable[[], bool] = bool) -> None:
        self._wait = wait
        self._stopped = stopped
        self._backend: BaseEmailBackend | None = None
        self._used = False
        self._awaiting_reply = False
        self._waited = 0.0
        self._failures = 0
        self._given_up: Refused | None = None

    def send(self, address: str, message: Message, message_id: str = "", attachments: Sequence[Part] = ()) -> None:
        """Raises Refused. A retry should repeat its `message_id`."""
        if self._given_up:
            raise self._given_up
        try:
            self._send_patiently(
                partial(mail.compose, address, message, message_id or mail.new_message_id(), attachments)
            )
        except Unavailable as refusal:
            self._failures += 1
            if self._failures >= MOST_FAILURES:
                self._given_up = refusal
            raise
        self._failures = 0

    def close(self) -> None:
        backend, self._backend, self._used = self._backend, None, False
        if backend is not None:
            # An error in saying goodbye does not undo what the server has accepted.
            with suppress(OSError):
                backend.close()

    def _send_patiently(self, compose: Callable[[], django_mail.EmailMessage]) -> None:
        # After a message has failed, later ones get no pauses: one try shows whether the fault was that recipient's.
        pauses = iter(() if self._failures else PAUSES)
        while True:
            reused = self._used
            try:
                return self._send_once(compose)
            except Refused as refusal:
                # If the connection broke after the message went out, another try could make a second copy.
                if refusal.permanent or self._awaiting_reply:
                    raise
                # Many servers limit the messages on one connection, so a new one is tried at once.
                if reused:
                    self.close()
                    continue
                pause = next(pauses, 0) if isinstance(refusal, Throttled) else 0
                if not (pause and self._wait) or self._wait(pause):
                    raise

    def _send_once(self, compose: Callable[[], django_mail.EmailMessage]) -> None:
        self._awaiting_reply, composed = False, None
        try:
            composed = compose()
            taken = self._open().send_messages([composed])
        except Exception as error:
            _check_status(composed)
            refusal = mail_errors.refusal(error)
            if self._backend is None and not isinstance(refusal, Throttled) and composed:
                # Each recipient would wait for the same timeout, or fail the same login.
                self._given_up = refusal = Unavailable(str(refusal))
            if isinstance(refusal, Unavailable):
                self.close()
            timed_out = isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError)
            if self._awaiting_reply and (timed_out or self._waited >= IDLE_SECONDS):
                raise Unanswered(round(self._waited)) from error
            raise refusal from error
        _check_status(composed)
        if taken == 0:
            raise Refused("The mail backend did not take the message.")
        self._used = True

    def _open(self) -> BaseEmailBackend:
        if self._backend is None:
            backend = django_mail.mailers.default if django.VERSION >= (6, 1) else django_mail.get_connection()
            try:
                backend.open()
            except Exception:
                with suppress(OSError):
                    backend.close()
                raise
            self._backend = backend
            if isinstance(smtp := getattr(backend, "connection", None), smtplib.SMTP):
                self._allow_slow_final_reply(smtp)
        return self._backend

    def _allow_slow_final_reply(self, smtp: Any) -> None:
        """smtplib has one timeout for everything, and a server that scans a message is far slower than that."""
        send, get_reply, usual = smtp.send, smtp.getreply, smtp.sock.gettimeout()

        def send_noting_the_end(data: bytes | str) -> None:
            send(data)
            self._awaiting_reply = isinstance(data, bytes) and data.endswith(b"\r\n.\r\n")
            smtp.sock.settimeout(FINAL_REPLY_SECONDS if self._awaiting_reply else usual)

        def get_reply_noting_it() -> tuple[int, bytes]:
            if self._awaiting_reply and not self._await_reply(smtp.sock):
                smtp.close()
                raise TimeoutError
            reply = get_reply()
            self._awaiting_reply = False
            return reply

        smtp.send, smtp.getreply = send_noting_the_end, get_reply_noting_it

    def _await_reply(self, connection: socket.socket) -> bool:
        """Returns whether the server spoke in time. A job that is killed while waiting would send a second copy."""
        started, limit = time.monotonic(), float(FINAL_REPLY_SECONDS)
        with selectors.DefaultSelector() as selector:
            selector.register(connection, selectors.EVENT_READ)
            while True:
                spoke = bool(selector.select(min(limit, 1)))
                self._waited = time.monotonic() - started
                if self._stopped():
                    limit = min(limit, self._waited + STOPPING_SECONDS)
                if spoke or self._waited >= limit:
                    return spoke


def _check_status(composed: django_mail.EmailMessage | None) -> None:
    """Anymail leaves the service's verdict on the message."""
    if statuses := REJECTED.intersection(getattr(getattr(composed, "anymail_status", None), "status", None) or ()):
        raise Refused(f"The mail service reports the address as {min(statuses)}.", permanent=True)
