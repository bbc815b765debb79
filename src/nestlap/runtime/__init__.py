"""Threads, executors, progress bars and compiled kernels."""
