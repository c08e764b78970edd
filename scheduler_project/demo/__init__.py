"""What `up --demo` adds. `seed` stores it; `jobs` is imported by every process of a home that has the demo."""
