"""One Workload's lifecycle: its phase, and what is decided in each."""
