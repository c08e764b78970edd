"""Timings of onbeat, and of its peers on the same servers. `make bench` runs them."""
