"""`log.to`: further loggers, each of which copies `metrics.jsonl` in a process of its own."""
