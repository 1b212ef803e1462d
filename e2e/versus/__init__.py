"""Seeded scenarios, each played under Kueue's topology-aware scheduling and under Muster."""
