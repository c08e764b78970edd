"""Concurrency limits."""

from typing import Protocol

from django.db.models import BigIntegerField, F, QuerySet
from django.db.models.functions import Cast
from django.http import HttpRequest

from schedulers.admin.definitions import DefinitionPages
from schedulers.admin.sorting import Orders
from schedulers.models import ConcurrencyLimit
from schedulers.operations import queues

#: The rate as starts per billion seconds. It is a whole number, because paging compares sort keys for equality.
SPEED = Cast(Cast("rate_count", BigIntegerField()) * 10**9 / F("rate_period"), BigIntegerField())


class Usage(Protocol):
    """What `queues.limits` adds to each limit."""

    in_use: int
    waiting: int


class LimitPages(DefinitionPages[ConcurrencyLimit]):
    list_display = ("name", "size", "rate", "in_use", "waiting")
    orders: Orders = {"rate": SPEED}

    def get_queryset(self, request: HttpRequest) -> QuerySet[ConcurrencyLimit]:
        return queues.limits()

    def in_use(self, limit: Usage) -> int:
        return limit.in_use

    def waiting(self, limit: Usage) -> int:
        return limit.waiting
