class TimingError(ValueError):
    """A schedule, zone or time that cannot be used. `field` is the scheduler's field at fault."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(cause)
        self.field = field
