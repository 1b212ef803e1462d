"""Kueue v0.17.8, without cohorts, partial admission, waitForPodsReady or topology-aware scheduling."""
