"""Gangs from pod labels: Muster makes their Workloads, and does for them what Kueue does for a job."""
