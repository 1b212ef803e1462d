"""Stage 2: the soft score that chooses among placements which are equally tight."""
