"""The shop's own Celery tasks."""

from celery import shared_task
from django.conf import settings


@shared_task
def restock(item):
    with open(settings.DATA / "restocked.txt", "a") as ledger:
        print(item, file=ledger)
