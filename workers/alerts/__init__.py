"""Alerts: noticing trouble, and telling people once.

    failures, conditions, deadlines, beat_monitor ─▶ incidents ─▶ audience ─▶ Alert rows ─▶ sending

The leading beat does all of it. Every role has a `BeatMonitor`, which takes over while no beat ticks.
"""
