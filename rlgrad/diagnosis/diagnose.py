"""Which findings to look for, and which of them to show."""

from collections.abc import Callable

import numpy as np

from rlgrad.diagnosis import environment, scores, updates
from rlgrad.diagnosis.finding import Finding
from rlgrad.diagnosis.history import History
from rlgrad.diagnosis.settings import idle_settings

# A rule's name is its code. More training does not cure the first ones.
HOPELESS = (
    environment.reward_constant,
    environment.observations_constant,
    environment.episodes_never_end,
    updates.steps_too_large,
    updates.steps_too_small,
)
CAUSES = (
    *HOPELESS,
    environment.observations_clipped,
    environment.observations_unscaled,
    environment.actions_at_bounds,
    updates.entropy_collapsed,
    updates.entropy_too_high,
    updates.value_loss_dominates,
    updates.critic_explains_nothing,
    updates.discount_too_short,
)
SHORTFALLS = (scores.no_better_than_random, scores.still_improving, scores.below_target)
SURPRISES = (scores.fell_from_best, scores.evaluation_differs)  # even in a run that succeeded


def diagnose(run: History) -> list[dict[str, str]]:
    """As `summary.json` holds them. A run that has not finished gets only the hopeless ones."""
    with np.errstate(all="ignore"):
        rules: tuple[Callable[[History], Finding | None], ...]
        if run.summary.get("self_play"):  # the scores of its training say nothing
            rules = (updates.steps_too_large, environment.episodes_never_end)
        elif run.summary.get("status") == "finished":
            rules = SURPRISES if run.has_succeeded else (*CAUSES, *SHORTFALLS, *SURPRISES)
        else:
            rules = () if run.has_succeeded or run.has_improved else HOPELESS
        found = _without_guesses({rule.__name__: f for rule in rules if (f := rule(run))})
    has_target = run.summary.get("target_score", "unknown") is not None
    return [
        *({"code": code, "level": f.level, "message": f.message} for code, f in found.items()),
        *(
            {"code": "idle_setting", "level": "note", "message": message}
            for message in idle_settings(run.settings, has_target)
        ),
    ]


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
