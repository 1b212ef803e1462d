"""The cycle, its timers and the order of writes. Events go in and actions come out: no I/O, and no clock."""
