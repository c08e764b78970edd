"""Who a message is for: the users, groups, addresses and channels that its options name."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from django.contrib.auth import get_user_model
from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError

from schedulers.errors import invalid
from schedulers.resources import M
from workers.delivery.options import Options
from workers.models import Addressed, Channel

Medium = Addressed.Medium
OBSTACLES_SHOWN = 5
NO_MEDIUM = "Mail and the inbox are both turned off."
NOBODY_NAMED = "No recipient is named, and the scheduler has no owner."


@dataclass(frozen=True)
class Recipient:
    medium: str
    #: What makes two recipients the same.
    identity: str
    #: For mail that can be sent, the address.
    name: str
    user: AbstractBaseUser | None = None
    channel: Channel | None = None
    #: Why nothing can be sent.
    obstacle: str = ""
    #: The entries of the options that lead to it, such as "email group 5".
    named_by: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return hashlib.sha256(f"{self.medium} {self.identity}".encode()).hexdigest()

    @property
    def columns(self) -> dict[str, object]:
        """For a delivery or an alert."""
        who = {"user": self.user, "to_user": self.user is not None, "channel": self.channel}
        return {"key": self.key, "medium": self.medium, "recipient": self.name[:320], **who}


class Audience:
    """What the options name, as it is now. With nobody named, the `owners` stand in."""

    def __init__(self, options: Options, owners: Iterable[AbstractBaseUser] = ()) -> None:
        self.delivery = options.delivery
        named = self.delivery.deliver_to
        self.addresses = options.addresses
        self.users = _by_key(get_user_model(), [*named.user_id, *(i for i in options.recipients if "@" not in i)])
        self.groups = _by_key(Group, named.group_id)
        self.channels: dict[str, Channel | None] = {}
        if self.delivery.channels:
            known = {key: channel for channel in Channel.objects.all() for key in (str(channel.pk), channel.name)}
            self.channels = {key: known.get(key) for key in self.delivery.channels}
        self.owners = owners
        chosen = ((Medium.EMAIL, self.delivery.email), (Medium.INBOX, self.delivery.web_notification))
        self.media = [medium for medium, wanted in chosen if wanted]

    @property
    def names_somebody(self) -> bool:
        return bool(self.users or self.groups or self.addresses or self.channels)

    def check_known(self, before: "Audience | None" = None) -> None:
        """Refuse an id that names nothing, unless it was named `before` too: then its row has merely been deleted."""
        kinds = {"users": "user with the id", "groups": "group with the id", "channels": "channel"}
        for kind, words in kinds.items():
            tolerated = getattr(before, kind, ())
            if missing := [key for key, found in getattr(self, kind).items() if not found and key not in tolerated]:
                shown = repr(missing[0]) if kind == "channels" else ", ".join(missing[:10])
                raise invalid("params", f"There is no {words} {shown}.")

    def check_reach(self, before: "Audience | None" = None) -> None:
        """Refuse options that reach nobody, unless they are as `before`. An empty group passes: it may gain members."""
        if (before and before._said() == self._said()) or (self.media and any(self.groups.values())):
            return
        found = self.recipients()
        if all(recipient.obstacle for recipient in found):
            cause = self.why_nobody([f"{recipient.name}: {recipient.obstacle}" for recipient in found])
            raise invalid("params", f"This would reach nobody. {cause}")

    def why_nobody(self, obstacles: Sequence[str]) -> str:
        return " ".join(obstacles[:OBSTACLES_SHOWN]) or (NOBODY_NAMED if self.media else NO_MEDIUM)

    def recipients(self) -> list[Recipient]:
        return each_once(self.mentions())

    def mentions(self) -> Iterator[Recipient]:
        """The recipients, with repeats: each appears once for every entry that names them."""
        for medium in self.media:
            if not self.names_somebody:
                yield from (_named(for_user(medium, user), "owner") for user in self.owners)
            for key, user in self.users.items():
                yield _named(for_user(medium, user) if user else _gone(medium, "user", key), f"user {key}")
            for key, group in self.groups.items():
                yield from (_named(member, f"group {key}") for member in _members(medium, key, group))
        for address in self.addresses:
            obstacle = "" if self.delivery.email else "Mail is turned off, and an address has no inbox."
            found = replace(for_address(address), obstacle=obstacle)
            yield _named(found, f"{address.lower()}, turned off") if obstacle else found
        for key, channel in self.channels.items():
            known = channel and Recipient(Medium.CHANNEL, str(channel.pk), channel.name, channel=channel)
            yield _named(known or _gone(Medium.CHANNEL, "channel", key), key)

    def _said(self) -> list[set[str]]:
        return [set(part) for part in (self.users, self.groups, self.addresses, self.channels, self.media)]


def each_once(mentions: Iterable[Recipient]) -> list[Recipient]:
    found: dict[str, Recipient] = {}
    for recipient in mentions:
        if first := found.get(recipient.key):
            found[first.key] = replace(first, named_by=first.named_by + recipient.named_by)
            if recipient.user is None or recipient.user == first.user:
                continue
            passed_over = _passed_over(recipient.medium, recipient.user, shares(first.name))
            recipient = replace(passed_over, named_by=recipient.named_by)
        found[recipient.key] = recipient
    return list(found.values())


def shares(address: str) -> str:
    return f"Shares the address {address}, which gets one copy."


def address_of(user: AbstractBaseUser) -> str:
    """Empty if the user has none."""
    return (getattr(user, user.get_email_field_name(), "") or "").strip()


def for_address(address: str) -> Recipient:
    return _named(Recipient(Medium.EMAIL, address.lower(), address), f"address {address.lower()}")


def for_user(medium: str, user: AbstractBaseUser) -> Recipient:
    if not user.is_active:
        return _passed_over(medium, user, "The user is inactive.")
    if medium == Medium.INBOX:
        return Recipient(medium, f"user {user.pk}", str(user.get_username()), user)
    if address := address_of(user):
        return replace(for_address(address), user=user)
    return _passed_over(medium, user, "The user has no mail address.")


def _members(medium: str, key: str, group: Group | None) -> list[Recipient]:
    if group is None:
        return [_gone(medium, "group", key)]
    members = [for_user(medium, user) for user in get_user_model()._default_manager.filter(groups=group).order_by("pk")]
    return members or [Recipient(medium, f"group {key}", group.name, obstacle="The group has no members.")]


def _named(recipient: Recipient, entry: str) -> Recipient:
    return replace(recipient, named_by=(f"{recipient.medium} {entry}",))


def _gone(medium: str, kind: str, key: str) -> Recipient:
    return Recipient(medium, f"{kind} {key}", f"{kind} {key}", obstacle=f"The {kind} no longer exists.")


def _passed_over(medium: str, user: AbstractBaseUser, obstacle: str) -> Recipient:
    return Recipient(medium, f"user {user.pk}", str(user.get_username()), user, obstacle=obstacle)


def _by_key(model: type[M], keys: list[str]) -> dict[str, M | None]:
    """None for each key that names nothing."""
    values = {}
    for key in keys:
        with suppress(ValidationError):
            value = model._meta.pk.to_python(key)
            model._meta.pk.run_validators(value)
            values[key] = value
    found = model._default_manager.in_bulk(set(values.values()))
    return {key: found.get(values.get(key)) for key in keys}
