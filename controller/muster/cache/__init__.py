"""The watched objects, parsed once, and the writes that have yet to be seen among them."""
