"""Local search: one site moves at a time."""
