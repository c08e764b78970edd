"""onbeat's admin pages. `workers.admin` adds its own, and registers them all."""
