"""More nodes for gangs without room, and the placeholder pods that ask for room or defend it."""
