"""`algo.horizon=by_budget`: a short run needs frequent updates, and a long one steady ones."""

from rlgrad.config.schema import Config

BY_BUDGET = "by_budget"
HORIZONS = (128, 256, 512)
_FEWEST_UPDATES = 200


def with_fitting_horizon(config: Config) -> Config:
    """The longest that leaves enough updates, or else the shortest."""
    counts_episodes = config.train.total_episodes or config.algo.options.get("episodes_per_update")
    steps_each = 0 if counts_episodes else config.train.total_steps // config.env.num_envs
    horizon = max((h for h in HORIZONS if h * _FEWEST_UPDATES <= steps_each), default=HORIZONS[0])
    return config.changed(algo=config.algo.changed(horizon=horizon))
