"""Running totals of finished executions.

A finish writes nothing here. A chore rolls settled history into `Tally` rows and moves the `TallyMark` past it, and a
reader adds the short tail beyond the mark, so a figure is exact whether or not the chore has run.
"""
