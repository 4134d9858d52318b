"""Older configs and summaries. Reports read these too, so they need no torch."""

from collections.abc import Callable

import yaml

from rlgrad.config.keys import flatten, unflatten
from rlgrad.config.types import State

# What a stored config means by lacking a key. Never change these along with today's defaults.
_KEYS = yaml.safe_load("""
init_from: null
policy: null
tags: []
note: null
imitate: {policy: null, data: null, steps: 10000, entropy_weight: 0.2}
env: {vectorized: false, self_play: false, action_mask: false, scale_actions: false,
      normalize_observations: false, normalize_rewards: false, kwargs: {}, wrappers: [],
      reset_options: {}, log_info: {}, pool_size: 8, pool_every_steps: 20000,
      autoreset: next_step, cooperative: auto, frame_stack: null, reward_weights: null,
      bootstrap_truncations: true, bootstrap_terminations: auto, learning_wrappers: [],
      max_items: null}
network: {memory: null, policy_keys: null, critic_keys: null, action_std: 1.0, memory_size: 64,
          sequence_length: 32, critic_hidden: null, images: auto, joystick: false,
          smooth_choices: false, long_memory: false}
optimizer: {target_kl: 0.01}
device: {deterministic: false, cuda_graphs: auto, replay: auto}
train: {callbacks: [], final_temperature: 1.0, stop_is_default: false, stop_patience: null,
        average_weights: null}
eval: {env: {kwargs: {}, wrappers: null, reset_options: null},
       seed: null, every_steps: null, episodes_in_training: 10, video: false, video_steps: 3000}
log: {to: [], quiet: false}
checkpoint: {every_seconds: 120.0}
""")
_OPTIONS: dict[str, State] = {
    "rlgrad.algos.PPO": {"algo.kl_weight": 0.0},
    "rlgrad.algos.Reinforce": {"algo.group_size": 4},
    "rlgrad.algos.GradientScaling": {"algo.value_weight": 0.5},
    "rlgrad.nets.CNN": {"network.columns": 0},
    "rlgrad.nets.SparseMLP": {
        "network.patches": [],
        "network.neighbours": 0,
        "network.patch_overlap": 0.0,
        "network.motion_gain": 0.0,
    },
}


def upgrade_config(config: State) -> State:
    """Return a stored config in today's form, with the meaning that it had."""
    values = flatten(config)
    values.pop("train.stop_below", None)
    if "env.cooperative" not in values:  # which came with format 2
        for key in ("env.revision", "train.ranks", "train.python_callbacks"):
            values.pop(key, None)
        if values.get("eval.opponent", "random") == "random":  # the default then
            values["eval.opponent"] = "auto"
    missing = flatten(_KEYS)
    if values.get("env.normalize_observations") or "Auto" in str(values.get("network._target_")):
        missing["network.images"] = "bytes"
    # Up to format 3, a subclass of one of rlgrad's networks counted as the user's own.
    is_own_network = not str(values.get("network._target_")).startswith("rlgrad.")
    is_left_open = values.get("env.normalize_observations") == "auto"
    if is_own_network and is_left_open and "network.long_memory" not in values:
        values["env.normalize_observations"] = False
    if "network.long_memory" not in values:
        values = _with_whole_games(values)
    for section in ("algo", "network"):
        missing |= _OPTIONS.get(str(values.get(f"{section}._target_")), {})
    return unflatten(values | {key: value for key, value in missing.items() if key not in values})


def _with_whole_games(values: State) -> State:
    """Up to format 3, a batched Atari simulator could be told to clip or to split its scores."""
    is_ale = values.get("env.vectorized") and str(values.get("env.id")).startswith("ALE/")
    if not (is_ale or str(values.get("env._target_")).startswith(("envpool.", "ale_py."))):
        return values
    values = values | {"env.kwargs": dict(values.get("env.kwargs") or {})}
    for name in ("reward_clip", "episodic_life"):
        given = [values.pop(f"env.{name}", None), values["env.kwargs"].pop(name, None)]
        if name == "reward_clip" and any(given):
            values["env.clip_rewards"] = True
    return values


def upgrade_summary(summary: State, read_stored_config: Callable[[], State]) -> State:
    """Return a stored summary with all of today's keys."""
    if summary.get("format") != 1:
        return summary
    train = read_stored_config().get("train", {})
    records = {
        "ranks": train.get("ranks", 1),
        "python_callbacks": train.get("python_callbacks", []),
    }
    later_keys: State = {"eval_env": {}, "gave_up": None, "self_play": False, "target_score": None}
    return {**later_keys, "env_sources": [], "findings": [], **records, **summary}
