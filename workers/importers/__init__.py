"""Bringing schedules over from a crontab and from django-celery-beat."""
