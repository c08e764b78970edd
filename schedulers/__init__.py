"""What runs, and when."""

from schedulers.timing.presets import CronPresets

__all__ = ["CronPresets"]
