"""The only writer of execution state: one function for each transition.

    creation    a new execution, or a skipped one
    admission   later → turn → limit → ready, and backoff → limit → ready
    claims      ready → running, and back if it never started
    finishing   running → succeeded, retrying, failed or cancelled
    steps       the named steps of a running attempt, and its progress
    control     what people ask for: cancel, retry, dismiss

Locks are taken in this order: a scheduler or a limit, then executions.
"""
