"""Test mode: schedulers fire and jobs run in the test's own process, with no broker and a clock that it moves."""

from workers.testing import sandbox

# Plain pytest and unittest have not set Django up, and models cannot be imported until it is.
sandbox.set_up_django()

from workers.testing.simulation import Simulation  # noqa: E402

__all__ = ["Simulation"]
