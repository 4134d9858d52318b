"""From a config to a finished run: `loop.py` leads through the rest."""
