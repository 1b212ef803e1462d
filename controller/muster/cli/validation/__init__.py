"""Finds unknown kinds and fields in files, as kubectl's validation does in a cluster."""
