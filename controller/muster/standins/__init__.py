"""Models of the programs around Muster, on a virtual clock. They do no I/O, and nothing in them is random."""
