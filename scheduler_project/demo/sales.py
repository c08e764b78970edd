"""The demo's sales database. Its orders are made up, and a given day always has the same ones."""

import os
import random
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

from django.conf import settings

FIRST_DAY = date(2025, 1, 1)
# So that a demo which is left running still has a yesterday.
DAYS_AHEAD = 60
REGIONS = {"NA": "North America", "EU": "Europe", "APAC": "Asia-Pacific", "LATAM": "Latin America"}
REGION_SHARES = (40, 32, 20, 8)
PRICES = {
    "Handheld scanner": 349.0,
    "Label printer": 529.0,
    "Mobile computer": 1190.0,
    "RFID reader": 875.5,
    "Labels, box of 12": 84.9,
    "Support plan": 240.0,
}


class Order(NamedTuple):
    day: str
    region: str
    product: str
    units: int
    amount: float


def folder() -> Path:
    return settings.ONBEAT_HOME / "demo"


def path() -> Path:
    return folder() / "sales.sqlite3"


def create(today: date) -> None:
    folder().mkdir(exist_ok=True)
    draft = path().with_suffix(".draft")
    draft.unlink(missing_ok=True)
    with closing(sqlite3.connect(draft)) as database, database:
        database.execute(
            "CREATE TABLE orders"
            " (id INTEGER PRIMARY KEY, day TEXT, region TEXT, product TEXT, units INTEGER, amount REAL)"
        )
        days = (FIRST_DAY + timedelta(days=n) for n in range((today - FIRST_DAY).days + DAYS_AHEAD))
        database.executemany("INSERT INTO orders VALUES (NULL, ?, ?, ?, ?, ?)", (o for d in days for o in _orders(d)))
    os.replace(draft, path())


def between(start: date, end: date) -> list[sqlite3.Row]:
    with closing(sqlite3.connect(f"{path().as_uri()}?mode=ro", uri=True)) as database:
        database.row_factory = sqlite3.Row
        return database.execute("SELECT * FROM orders WHERE day BETWEEN ? AND ?", (str(start), str(end))).fetchall()


def _orders(day: date) -> Iterator[Order]:
    chance = random.Random(day.toordinal())
    for _ in range(chance.randint(2, 5) if day.weekday() > 4 else chance.randint(9, 14)):
        [region] = chance.choices(list(REGIONS), REGION_SHARES)
        product, units = chance.choice(list(PRICES)), chance.randint(1, 6)
        yield Order(str(day), region, product, units, round(PRICES[product] * units, 2))
