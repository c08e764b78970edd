"""The HTTP API. `endpoints` has the base of every view, and `definitions` exposes a whole model."""
