"""Calling an outside monitor, which raises its own alarm when the calls stop."""

import re
from datetime import datetime
from http.client import HTTPException

from django.core import checks

from schedulers.conf import Setting
from schedulers.process.log import log
from schedulers.process.loops import Loop
from schedulers.stats import vitals

URL = Setting("ONBEAT_HEARTBEAT_URL", "")
INTERVAL = Setting("ONBEAT_HEARTBEAT_INTERVAL", 60.0)


class Heartbeat(Loop):
    def __init__(self) -> None:
        self.interval = max(INTERVAL(), 1.0)
        self._failing = False

    def tick(self, now: datetime) -> float | None:
        from urllib.request import urlopen

        # The firing thread can hang while this one goes on, so ping only if beat has really ticked.
        if not vitals.beat_is_ticking():
            return min(self.interval, 5.0)
        try:
            urlopen(URL(), timeout=10).close()
        except (OSError, HTTPException, ValueError) as error:
            if not self._failing:
                # The URL is the monitor's secret, and the other errors repeat it.
                cause = error if isinstance(error, OSError) else type(error).__name__
                log.warning("%s could not be called: %s", URL.name, cause)
            self._failing = True
            return min(self.interval, 10.0)
        self._failing = False
        return None


def check_url(**_: object) -> list[checks.CheckMessage]:
    if not URL() or re.fullmatch(r"https?://[^\s/@]+(/\S*)?", URL()):
        return []
    return [checks.Error(f"{URL.name} must be an http:// or https:// address with no login in it.", id="onbeat.E801")]
