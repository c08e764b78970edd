"""The inside of a Celery worker.

    worker: one lease, and a few threads for the database, however many slots it has
      │  consumer: one event loop that claims runs, watches their runners and records how they end
      │  errands: what it does besides, such as recording steps and suspensions
      └─ fork server: forks runners, and kills them if their lease runs out or the Celery worker dies
           ├─ runner: runs one job at a time, with its output on a pipe to the consumer
           └─ shared runner: runs many jobs of one `per_process` handler at once

Jobs never run in the Celery worker's own process, so any of them can be killed without harming the others.
"""
