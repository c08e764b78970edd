"""The host project's own periodic tasks. Each is sent once, whichever beats think that they lead."""

from typing import Any

from django_celery_beat.schedulers import DatabaseScheduler, ModelEntry


class OnceScheduler(DatabaseScheduler):
    """django-celery-beat sends first and saves minutes later, so a successor would send again. This saves first."""

    _claimed = False

    def setup_schedule(self) -> None:
        """Forget what was read before, and store `beat_schedule`."""
        # A task that has never run counts from its last change. Storing it again must not put it off.
        names = [*self.app.conf.beat_schedule, "celery.backend_cleanup"]
        waiting = self.Model.objects.filter(name__in=names, last_run_at=None)
        since = dict(waiting.values_list("pk", "date_changed"))
        self._reload()
        super().setup_schedule()
        for pk, changed in since.items():
            self.Model.objects.filter(pk=pk).update(date_changed=changed)
        # Without a first mark, the first change would go unnoticed.
        self.Changes.update_changed()
        self._last_timestamp = self.Changes.last_change()
        self._reload()

    def reserve(self, entry: ModelEntry) -> ModelEntry:
        # Connecting waits for the broker. A beat that is stopped meanwhile must not have claimed anything.
        _ = self.producer
        row = self.Model.objects.filter(pk=entry.model.pk, enabled=True, total_run_count=entry.total_run_count)
        following = next(entry)
        self._claimed = bool(row.update(total_run_count=following.total_run_count, last_run_at=following.last_run_at))
        return following

    def apply_entry(self, entry: ModelEntry, producer: Any = None) -> None:
        if self._claimed:
            super().apply_entry(entry, producer)
        else:
            self._reload()

    def _reload(self) -> None:
        self._initial_read, self._heap = True, None
