class TimingError(ValueError):
    """A schedule, zone or time that cannot be used. `field` is the scheduler's field at fault."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(cause)
        self.field = field


def quote(value: object) -> str:
    """What somebody typed, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:58]}…{text[-1]}"
