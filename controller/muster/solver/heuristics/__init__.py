"""Stage 3: what needs no model: a greedy placement, lower bounds, and an order to bind in."""
