"""PettingZoo games: agents that share a policy, and self-play."""
