"""What a worker can be: a handler, a command, an existing Celery task, or steps."""
