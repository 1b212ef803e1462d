"""Stage 6: why a gang does not fit."""
