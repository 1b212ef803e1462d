"""Stage 4: the CP-SAT models, and the one place that runs them."""
