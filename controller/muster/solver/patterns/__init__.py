"""Packing by the mixes of pods that a node can take, with a price on each role."""
