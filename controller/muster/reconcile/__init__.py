"""Drives the core from a live cluster."""
