"""Links in messages. A download link is signed, expires, and is for one file and one delivery."""

from datetime import datetime, timedelta

from django.core import signing
from django.urls import NoReverseMatch, reverse

from schedulers.conf import BASE_URL, Setting
from schedulers.errors import NotFound
from schedulers.process import clock
from workers.delivery.message import Refused
from workers.models import Delivery, ReportFile

LINK_DAYS = Setting("ONBEAT_LINK_DAYS", 7.0)
SALT = "onbeat download"


class Expired(NotFound):
    """The link is genuine, but has expired."""


def to_page(name: str, *args: object) -> str:
    """Empty in a host project that lacks the page, or has not said what its address is."""
    try:
        return BASE_URL() and BASE_URL().rstrip("/") + reverse(name, args=args)
    except NoReverseMatch:
        return ""


def expiry() -> datetime:
    return clock.now() + timedelta(days=LINK_DAYS())


def to(file: ReportFile, delivery: Delivery, until: datetime) -> str:
    token = signing.Signer(salt=SALT).sign(f"{file.pk}-{delivery.pk}-{int(until.timestamp())}")
    # Chat programs read a colon as the start of an emoji.
    if url := to_page("onbeat:download", token.replace(":", ".")):
        return url
    raise Refused(f"A download link needs {BASE_URL.name} to be set, and onbeat's URLs included.", permanent=True)


def follow(token: str) -> ReportFile:
    try:
        file_id, delivery_id, until = map(int, signing.Signer(salt=SALT).unsign(token.replace(".", ":")).split("-"))
    except signing.BadSignature:
        raise NotFound("This link is not complete. Copy all of it from the message.") from None
    if clock.now().timestamp() > until:
        raise Expired("This link has expired. Ask whoever set the report up to send it again.")
    delivery = Delivery.objects.filter(pk=delivery_id).select_related("user").first()
    file = delivery and ReportFile.objects.filter(pk=file_id, build__execution=delivery.execution_id).first()
    if not delivery or not file:
        raise Expired("This file is no longer kept.")
    if delivery.to_user and delivery.closed:
        raise Expired("This link was sent to an account that has since been closed.")
    return file
