"""Play that fills a rollout."""
