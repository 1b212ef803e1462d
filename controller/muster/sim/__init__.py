"""The simulator: the controller's core, and models of its peers, driven by a trace."""
