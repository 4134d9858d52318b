"""Comparing runs: groups of seeds, their statistics and their curves."""
