"""Settings that were accepted, but that another setting leaves with nothing to do."""

from collections.abc import Iterator, Mapping
from typing import Any

from rlgrad.config.keys import implied


def idle_settings(settings: Mapping[str, Any], has_target: bool) -> Iterator[str]:
    """A sentence for each that differs from its default."""
    has = settings.get
    no_values = has("algo.baseline", "value") != "value"
    no_values |= has("algo.signal", "advantage") != "advantage"
    no_memory = not has("network.memory"), "there is no network.memory"
    no_target = not has_target, "there is no env.target_score"
    reasons = {
        "env.reward_scale": (has("env.normalize_rewards"), "env.normalize_rewards=true cancels it"),
        "algo.horizon": (has("algo.episodes_per_update"), "algo.episodes_per_update is set"),
        "algo.gae_lambda": (has("algo.targets") == "monte_carlo", "algo.targets is not gae"),
        "algo.value_weight": (no_values, "the algorithm learns no value"),
        "algo.group_size": (has("algo.baseline") != "leave_one_out", "it is for leave_one_out"),
        "optimizer.target_kl": (
            has("optimizer.schedule") != "adaptive",
            "optimizer.schedule is not adaptive",
        ),
        "network.critic_keys": (no_values, "the algorithm learns no value"),
        "network.memory_size": no_memory,
        "network.sequence_length": no_memory,
        "train.stop_when_solved": no_target,
        "train.stop_window": (not has("train.stop_when_solved"), "train.stop_when_solved is off"),
        "eval.episodes_in_training": (not has("eval.every_steps"), "eval.every_steps is not set"),
        "diagnostics.groups": (
            not has("diagnostics.gradient_noise"),
            "diagnostics.gradient_noise is off",
        ),
    }
    for key, (is_idle, reason) in reasons.items():
        if is_idle and key in settings and settings[key] != implied()[key]:
            yield f"{key}={str(settings[key]).lower()} has no effect, since {reason}."
