"""Saved fits: versioned files of arrays and JSON, which hold no code."""

from nestlap.storage.fits import load_fit, save_fit
from nestlap.storage.model import Resolved
from nestlap.storage.results import Results

__all__ = ["Resolved", "Results", "load_fit", "save_fit"]
