"""From YAML files and overrides to a config. Only this package imports Hydra."""
