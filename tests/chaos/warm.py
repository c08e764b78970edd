"""Loaded by the processes whose memory is watched.

The first alert that a process sends has a link, so it imports every view. That takes 27 MB once, and is no leak.
"""

import sys
import threading

from django.apps import apps
from django.urls import reverse


def load_the_views():
    apps.ready_event.wait()
    reverse("admin:index")


if {"beat", "worker"} & set(sys.argv):
    threading.Thread(target=load_the_views).start()
