"""What a mail backend's error means, whether it holds an SMTP reply or an HTTP status from Anymail."""

import re
import smtplib
from http import HTTPStatus

from workers.delivery.message import Refused, Throttled, TooLarge, Unavailable

# Mail services' wording is more alike than their codes, so these patterns match the wording too.
TOO_LARGE = re.compile(r"\b5\.(3\.4|2\.3|2\.270)\b|message (\w+ ){0,2}too (large|big|long)|size (limit )?exceed", re.I)
TOO_FAST = re.compile(r"throttl|\brate\b|ratelimit|too (many|much|fast)|slow down|per (connection|session)", re.I)
DAILY_QUOTA = re.compile(r"\bdaily\b.*\b(quota|limit)", re.I)
# The status of one mailbox, such as Gmail's for a user who gets too much mail.
ABOUT_THE_MAILBOX = re.compile(r"\b4\.2\.\d")
SMTP_CLOSING = 421
# Too many connections at Exchange, and too many messages at Amazon SES.
SMTP_THROTTLED = (432, 454)
SMTP_LOGIN_NEEDED = 530
SMTP_TOO_LARGE = 552


def refusal(error: Exception) -> Refused:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return _from_smtp(*next(iter(error.recipients.values())), about_us=False)
    if isinstance(error, smtplib.SMTPResponseException):
        about_us = not isinstance(error, smtplib.SMTPDataError) or error.smtp_code in SMTP_THROTTLED
        return _from_smtp(error.smtp_code, error.smtp_error, about_us=about_us)
    words = str(error) or type(error).__name__
    if isinstance(status := getattr(error, "status_code", None), int):
        return _from_http(status, words)
    if isinstance(error, OSError):
        return Unavailable(f"The mail server is out of reach: {words}")
    # Amazon's API comes through boto3, whose errors carry no status.
    if TOO_FAST.search(words):
        return Throttled(words)
    # ValueError is for an address that cannot be written in a header.
    return Refused(f"{type(error).__name__}: {words}", permanent=isinstance(error, ValueError))


def _from_smtp(code: int, reply: bytes | str, *, about_us: bool) -> Refused:
    """`about_us` is for a reply to the connection, the login or the sender, which no recipient is to blame for."""
    words = f"{code} {reply.decode(errors='replace') if isinstance(reply, bytes) else reply}"
    if code >= 500 and (code == SMTP_TOO_LARGE or TOO_LARGE.search(words)):
        return TooLarge(words, permanent=True)
    if DAILY_QUOTA.search(words) or code == SMTP_LOGIN_NEEDED or (about_us and code >= 500):
        return Unavailable(words)
    too_fast = TOO_FAST.search(words) and not ABOUT_THE_MAILBOX.search(words)
    if code < 500 and (about_us or code == SMTP_CLOSING or too_fast):
        return Throttled(words)
    return Refused(words, permanent=code >= 500)


def _from_http(status: int, words: str) -> Refused:
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or TOO_LARGE.search(words):
        return TooLarge(words, permanent=True)
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return Throttled(words)
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.REQUEST_TIMEOUT) or status >= 500:
        return Unavailable(words)
    return Refused(words, permanent=True)
