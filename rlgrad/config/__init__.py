"""The schema of a config, and what each key changes. Nothing here imports Hydra or torch."""
