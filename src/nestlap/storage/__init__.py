"""Saved fits: versioned files of arrays and JSON, which hold no code."""

from nestlap.storage.fits import load_fit, save_fit

__all__ = ["load_fit", "save_fit"]
