"""Matplotlib figures, from arrays."""
