"""Which findings to look for, and which of them to show."""

from collections.abc import Callable, Iterator

import numpy as np

from rlgrad.config.keys import default_of
from rlgrad.config.types import Row, Settings
from rlgrad.diagnostics import causes, outcomes
from rlgrad.diagnostics.history import Finding, History
from rlgrad.system.text import redacted

# A check's name is its code, and likelier causes come first. More training does not cure these.
HOPELESS = (
    causes.reward_constant,
    causes.observations_constant,
    causes.episodes_never_end,
    causes.steps_too_large,
    causes.steps_too_small,
)
CAUSES = (
    causes.bounds_too_wide,
    *HOPELESS,
    causes.paid_at_truncation,
    causes.observations_clipped,
    causes.observations_unscaled,
    causes.actions_at_bounds,
    causes.entropy_collapsed,
    causes.entropy_too_high,
    causes.value_loss_dominates,
    causes.critic_explains_nothing,
    causes.discount_too_short,
)
SHORTFALLS = (
    outcomes.worse_than_random,
    outcomes.no_better_than_random,
    outcomes.still_improving,
    outcomes.below_target,
)
# Even a run that succeeded can get these.
SURPRISES = (
    outcomes.limit_not_met,
    outcomes.fell_from_best,
    outcomes.evaluation_differs,
    outcomes.rare_reward,
)


def diagnose(run: History) -> list[Row]:
    """Return a run's findings, as `summary.json` holds them.

    A run that has not finished gets only those that more training does not cure.
    """
    if run.settings.get("policy"):
        return []
    with np.errstate(all="ignore"):
        chosen: tuple[Callable[[History], Finding | None], ...]
        if run.summary.get("self_play"):  # the scores of its training say nothing
            chosen = (causes.steps_too_large, causes.episodes_never_end, outcomes.limit_not_met)
        elif run.summary.get("status") == "finished":
            chosen = SURPRISES if run.has_succeeded else (*CAUSES, *SHORTFALLS, *SURPRISES)
        else:
            chosen = () if run.has_succeeded or run.has_improved else HOPELESS
        found = _without_guesses({check.__name__: f for check in chosen if (f := check(run))})
    has_target = run.summary.get("target_score", "unknown") is not None
    rows = [(code, finding.level, finding.message) for code, finding in found.items()]
    rows += [("idle_setting", "note", text) for text in idle_settings(run.settings, has_target)]
    return [{"code": code, "level": level, "message": redacted(text)} for code, level, text in rows]


def _without_guesses(found: dict[str, Finding]) -> dict[str, Finding]:
    """Once a cause is known, give its advice in place of each guess."""
    explanations = (found.get(check.__name__) for check in CAUSES)
    known = next((f for f in explanations if f and f.level == "warning" and not f.is_a_guess), None)
    if known is None:
        return found
    cause = "The first warning says why"
    return {
        code: f._replace(cause=cause, advice=known.advice) if f.is_a_guess else f
        for code, f in found.items()
    }


def idle_settings(settings: Settings, has_target: bool) -> Iterator[str]:
    """Yield a sentence for each key that differs from its default, and has no effect."""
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
