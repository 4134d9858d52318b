"""Which findings to look for, and which of them to show."""

from collections.abc import Callable, Iterator

import numpy as np

from rlgrad.config.keys import default_of
from rlgrad.config.types import Row, Settings
from rlgrad.diagnostics import rules
from rlgrad.diagnostics.history import Finding, History
from rlgrad.system.text import redacted

# A rule's name is its code, and likelier causes come first. More training does not cure these.
HOPELESS = (
    rules.reward_constant,
    rules.observations_constant,
    rules.episodes_never_end,
    rules.steps_too_large,
    rules.steps_too_small,
)
CAUSES = (
    rules.bounds_too_wide,
    *HOPELESS,
    rules.paid_at_truncation,
    rules.observations_clipped,
    rules.observations_unscaled,
    rules.actions_at_bounds,
    rules.entropy_collapsed,
    rules.entropy_too_high,
    rules.value_loss_dominates,
    rules.critic_explains_nothing,
    rules.discount_too_short,
)
SHORTFALLS = (
    rules.worse_than_random,
    rules.no_better_than_random,
    rules.still_improving,
    rules.below_target,
)
SURPRISES = (rules.fell_from_best, rules.evaluation_differs)  # even in a run that succeeded


def diagnose(run: History) -> list[Row]:
    """As `summary.json` holds them. A run that has not finished gets only the hopeless ones."""
    if run.settings.get("policy"):
        return []
    with np.errstate(all="ignore"):
        chosen: tuple[Callable[[History], Finding | None], ...]
        if run.summary.get("self_play"):  # the scores of its training say nothing
            chosen = (rules.steps_too_large, rules.episodes_never_end)
        elif run.summary.get("status") == "finished":
            chosen = SURPRISES if run.has_succeeded else (*CAUSES, *SHORTFALLS, *SURPRISES)
        else:
            chosen = () if run.has_succeeded or run.has_improved else HOPELESS
        found = _without_guesses({rule.__name__: f for rule in chosen if (f := rule(run))})
    has_target = run.summary.get("target_score", "unknown") is not None
    rows = [(code, finding.level, finding.message) for code, finding in found.items()]
    rows += [("idle_setting", "note", text) for text in idle_settings(run.settings, has_target)]
    return [{"code": code, "level": level, "message": redacted(text)} for code, level, text in rows]


def _without_guesses(found: dict[str, Finding]) -> dict[str, Finding]:
    """Once a cause is known, its advice replaces theirs."""
    causes = (found.get(rule.__name__) for rule in CAUSES)
    known = next((f for f in causes if f and f.level == "warning" and not f.is_a_guess), None)
    if known is None:
        return found
    cause = "The first warning says why"
    return {
        code: f._replace(cause=cause, advice=known.advice) if f.is_a_guess else f
        for code, f in found.items()
    }


def idle_settings(settings: Settings, has_target: bool) -> Iterator[str]:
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
        if is_idle and key in settings and settings[key] != default_of(key, settings):
            yield f"{key}={str(settings[key]).lower()} has no effect, since {reason}."
