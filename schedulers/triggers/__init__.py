"""Schedulers that start on other runs, steps, files, events and deadlines.

    arrivals    what has happened, and the topics that conditions listen to
    followers   finished runs and steps become arrivals
    watching    complete files and feeds become arrivals
    slots       time conditions that are due become arrivals; `timers` is their chore
    gates       locks the listeners, applies `all_of` or `any_of`, and makes the runs
    graph       who depends on whom
    state       which conditions are met, and which are awaited

All that an arrival leads to is written in the transaction that records it. Locks are taken in this order: what the
lifecycle locks, or a watcher; then gates, by id.
"""
