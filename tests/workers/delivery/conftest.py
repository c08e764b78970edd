from tests.support.reports import people, send, smtp  # noqa: F401
