"""Environments that work on numpy arrays, in this process or in workers."""
