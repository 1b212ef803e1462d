"""Stage 1: gangs and a cluster become roles, and masks and arrays over the nodes."""
