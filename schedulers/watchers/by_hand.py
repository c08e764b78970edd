"""Firing one file by hand."""

from schedulers import db
from schedulers.errors import Conflict, NotFound
from schedulers.models import WatchedFile, Watcher
from schedulers.models.audit import PYTHON, Actor
from schedulers.operations import audit
from schedulers.process import clock


@db.short_transaction()
def fire(watcher: Watcher, file_id: int, *, by: Actor = PYTHON) -> WatchedFile:
    """Treat the file as new, whether or not it has fired before. The next poll checks that it is complete."""
    stored = Watcher.objects.select_for_update().filter(pk=watcher.pk).first()
    if stored is None or (file := stored.files.filter(pk=file_id).first()) is None:
        raise NotFound(f"{watcher} has no file {file_id}. It may have changed since it was listed.")
    if not stored.status:
        raise Conflict(f"{stored} is switched off. Switch it on first.")
    if file.gone_at:
        raise Conflict(f"The file {file} is no longer at the location.")
    if file.state == WatchedFile.State.WAITING:
        raise Conflict(f"The file {file} will fire by itself once it is complete.")
    file.state, file.reason = WatchedFile.State.WAITING, ""
    file.save(update_fields=["state", "reason"])
    # A poll in progress has read the file as handled, so it is dropped.
    Watcher.objects.filter(pk=stored.pk).update(claim=None, quiet_listing="", next_poll_at=clock.now())
    audit.record(by, "fire", "watcher", [audit.Change(stored.pk, after={"file": file.name})])
    return file
