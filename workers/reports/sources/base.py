"""What every kind of source provides."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from schedulers.text.database_urls import Address
from workers.reports.document import Column

BATCH = 2000
CONNECT_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class QueryColumn(Column):
    """A column of a query's result, with what the source knows about it."""

    #: The database keeps dates as text.
    text_dates: bool = False
    #: Its decimals may be the endless ones of a division.
    quotient: bool = False
    #: The query takes averages, extremes or ratios, or joins results that may overlap, so a sum may mean nothing.
    derived: bool = False
    #: Some of the rows are totals of the others.
    subtotals: bool = False


@dataclass(frozen=True)
class Request:
    address: Address
    #: The query's keywords and names in lower case, with those of the functions that it calls.
    words: set[str]
    #: The values of the query's parameters.
    given: Mapping[str, object]
    zone: ZoneInfo
    #: By `time.monotonic`.
    deadline: float

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def login(self, **names: str) -> dict[str, object]:
        """The URL's parts under the driver's names for them, with the URL's options."""
        names |= {"USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}
        parts = {name: value for key, name in names.items() if (value := self.address.get(key))}
        return {"connect_timeout": CONNECT_SECONDS, **parts, **self.address.get("OPTIONS", {})}


class Source(ABC):
    """Making one connects. The connection is read-only, and stops a query at the deadline."""

    #: The base of the driver's errors.
    Error: type[Exception]
    #: A query that fails unless the database can be read.
    PROBE = "SELECT 1"

    def __init__(self, request: Request) -> None:
        self.request = request

    @abstractmethod
    def quote(self, text: str) -> str:
        """As a string literal."""

    @abstractmethod
    def execute(self, statement: str) -> list[QueryColumn]:
        """Run it in the request's zone."""

    @abstractmethod
    def fetch(self) -> Sequence[Sequence[object]]:
        """The next rows, or none at the end."""

    @abstractmethod
    def close(self) -> None: ...

    @staticmethod
    @abstractmethod
    def is_temporary(error: Exception) -> bool:
        """Whether a retry may help."""
