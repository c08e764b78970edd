"""The stated limits. Past one of them, input is refused at once with the limit named."""

REQUEST_BYTES = 10 * 1024 * 1024
LIST_ITEMS = 10_000
PARAMS_BYTES = 256 * 1024
PARAMS_DEPTH = 32
BACKFILL_SLOTS = 10_000
TRIGGERS = 100
RESULT_BYTES = 1024 * 1024
LOG_HEAD_BYTES = 5 * 1024 * 1024
LOG_TAIL_BYTES = 5 * 1024 * 1024
