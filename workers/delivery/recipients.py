"""Who a message is for: checked on saving, and looked up afresh for each attempt."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.db import models

from schedulers.errors import invalid
from workers.delivery.options import Options
from workers.models import Channel, Delivery

Medium = Delivery.Medium


@dataclass(frozen=True)
class Recipient:
    medium: str
    #: What makes two recipients the same.
    identity: str
    #: For mail that can be sent, the address.
    name: str
    user: Any = None
    channel: Channel | None = None
    #: Why nothing can be sent.
    obstacle: str = ""

    @property
    def key(self) -> str:
        return hashlib.sha256(f"{self.medium} {self.identity}".encode()).hexdigest()


class Audience:
    """What the options name, as it is now."""

    def __init__(self, options: Options) -> None:
        self.delivery = options.delivery
        named = self.delivery.deliver_to
        self.addresses = [*named.email, *(item for item in options.recipients if "@" in item)]
        self.users = _by_key(get_user_model(), [*named.user_id, *(i for i in options.recipients if "@" not in i)])
        self.groups = _by_key(Group, named.group_id)
        self.channels: dict[str, Channel | None] = {}
        if self.delivery.channels:
            known = {key: channel for channel in Channel.objects.all() for key in (str(channel.pk), channel.name)}
            self.channels = {key: known.get(key) for key in self.delivery.channels}

    def check(self) -> None:
        for what, found in (("user with the id", self.users), ("group with the id", self.groups)):
            if missing := [key for key, value in found.items() if value is None]:
                raise invalid("params", f"There is no {what} {', '.join(missing[:10])}.")
        if missing := [key for key, value in self.channels.items() if value is None]:
            raise invalid("params", f"There is no channel {missing[0]!r}.")

    def recipients(self, creator: Any) -> list[Recipient]:
        """Each once. With nobody named, the creator."""
        if not (self.users or self.groups or self.addresses or self.channels) and creator is not None:
            self.users = {str(creator.pk): creator}
        found: dict[str, Recipient] = {}
        for recipient in self._all():
            first = found.setdefault(recipient.key, recipient)
            if recipient.user is not None and first.user != recipient.user:
                reason = f"Shares the address {first.name}, which gets one copy."
                shared = _passed_over(recipient.medium, recipient.user, reason)
                found[shared.key] = shared
        return list(found.values())

    def _all(self) -> Iterator[Recipient]:
        chosen = ((Medium.EMAIL, self.delivery.email), (Medium.INBOX, self.delivery.web_notification))
        media = [medium for medium, wanted in chosen if wanted]
        groups = [group for group in self.groups.values() if group is not None]
        members = get_user_model()._default_manager.filter(groups__in=groups).order_by("pk") if groups else ()
        for medium in media:
            for user in (*filter(None, self.users.values()), *members):
                yield _for_user(medium, user)
            for what, found in (("user", self.users), ("group", self.groups)):
                for key in (key for key, value in found.items() if value is None):
                    yield Recipient(medium, f"{what} {key}", f"{what} {key}", obstacle=f"The {what} no longer exists.")
        for address in self.addresses:
            obstacle = "" if self.delivery.email else "Mail is turned off, and an address has no inbox."
            yield Recipient(Medium.EMAIL, address.lower(), address, obstacle=obstacle)
        for key, channel in self.channels.items():
            if channel is None:
                yield Recipient(Medium.CHANNEL, f"missing {key}", key, obstacle="The channel no longer exists.")
            else:
                yield Recipient(Medium.CHANNEL, str(channel.pk), channel.name, channel=channel)


def address_of(user: Any) -> str:
    """Empty if the user has none."""
    return (getattr(user, user.get_email_field_name(), "") or "").strip()


def _for_user(medium: str, user: Any) -> Recipient:
    if not user.is_active:
        return _passed_over(medium, user, "The user is inactive.")
    if medium == Medium.INBOX:
        return Recipient(medium, f"user {user.pk}", str(user.get_username()), user)
    if address := address_of(user):
        return Recipient(medium, address.lower(), address, user)
    return _passed_over(medium, user, "The user has no mail address.")


def _passed_over(medium: str, user: Any, obstacle: str) -> Recipient:
    return Recipient(medium, f"user {user.pk}", str(user.get_username()), user, obstacle=obstacle)


def _by_key(model: type[models.Model], keys: list[str]) -> dict[str, Any]:
    """None for each key that names nothing."""
    values = {}
    for key in keys:
        with suppress(ValidationError):
            value = model._meta.pk.to_python(key)
            model._meta.pk.run_validators(value)
            values[key] = value
    found = model._default_manager.in_bulk(set(values.values()))
    return {key: found.get(values.get(key)) for key in keys}
