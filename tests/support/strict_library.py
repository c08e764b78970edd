"""A library that sets warning filters as it is imported: one for good, and one for a moment."""

import warnings


class Truncated(Warning):
    pass


warnings.filterwarnings("error", category=Truncated)
with warnings.catch_warnings():
    warnings.simplefilter("error", BytesWarning)


def is_strict():
    try:
        warnings.warn("A value was cut.", Truncated, stacklevel=1)
    except Truncated:
        return True
    return False
