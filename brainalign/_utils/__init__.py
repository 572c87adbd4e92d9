"""Plumbing that knows nothing of brains or images."""
