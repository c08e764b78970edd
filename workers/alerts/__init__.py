"""Alerts: noticing trouble, and telling people once.

    failures, conditions, deadlines, lookout ─▶ incidents ─▶ audience ─▶ Alert rows ─▶ sending

The leading beat does all of it. Every role keeps a lookout, which takes over while no beat ticks.
"""
