"""Bringing what an earlier release stored up to today's format. No other code knows of those.

Format 1 gained keys over time, so each is filled in where it is missing. `docs/runs.md` describes
today's format.
"""

FORMAT = 4
