"""Findings about the course of the score."""

import numpy as np

from rlgrad.diagnostics.history import Finding, History, Level, mean_of
from rlgrad.system.text import number


def no_better_than_random(run: History) -> Finding | None:
    if run.first is None or run.last is None or run.has_improved or _best_window(run) is not None:
        return None
    if run.evaluation and run.evaluation.exceeds(run.first) and run.target is None:
        return None  # the last episodes trail the policy
    is_warm = bool(run.settings.get("init_from"))
    seen = (
        f"The last episodes averaged {number(run.last.value)}, and the first ones, "
        f"{'from the given weights' if is_warm else 'played at random'}, {number(run.first.value)}"
    )
    cause = "The budget may be too small for the task"
    advice = f"train.total_steps={4 * run.steps}, and --check to see the environment"
    return Finding("note" if is_warm else "warning", seen, cause, advice, is_a_guess=True)


def fell_from_best(run: History) -> Finding | None:
    if run.last is None or (end := _best_window(run)) is None:
        return None
    best = run.scores[end - run.window : end].mean()
    seen = (
        f"The score fell from {number(best)} at step {run.episode_steps[end - 1]:,.0f} "
        f"to {number(run.last.value)}"
    )
    cause = "Late updates were too long or too noisy. best.pt keeps the earlier weights"
    advice = f"optimizer.lr={run.settings['optimizer.lr'] / 3:.1g} optimizer.schedule=linear"
    return Finding("note" if run.has_succeeded else "warning", seen, cause, advice)


def still_improving(run: History) -> Finding | None:
    cause = "The budget ended before the learning did"
    advice = f"train.total_steps={2 * run.steps}, in a new run or with resume="
    has_just_begun = run.target is None and not run.has_improved and _best_window(run) is None
    if has_just_begun and run.first and run.evaluation and run.evaluation.exceeds(run.first):
        seen = (
            f"The evaluation averaged {number(run.evaluation.value)}, and the first episodes "
            f"{number(run.first.value)}, but the training score had no time to show that gain"
        )
        return Finding("note", seen, cause, advice)
    before, after = (run.metric("episode/return", *shares) for shares in ((0.6, 0.8), (0.8, 1)))
    if run.first is None or min(len(before), len(after)) < 3 or not run.has_improved:
        return None
    earlier, later = mean_of(before), mean_of(after)
    if not later.exceeds(earlier, (later.value - run.first.value) / 20):
        return None
    seen = (
        f"The score rose from {number(earlier.value)} to {number(later.value)} in the last fifth "
        "of the run"
    )
    return Finding("note", seen, cause, advice)


def below_target(run: History) -> Finding | None:
    if run.target is None or run.last is None or not run.has_improved:
        return None
    if still_improving(run) or fell_from_best(run):
        return None
    seen = (
        f"The score ended at {number(run.last.value)}, short of {number(run.target)}, with no "
        "clear rise in the last fifth of the run"
    )
    cause = "It may be learning slowly, or have settled on a lesser policy"
    advice = f"train.total_steps={2 * run.steps}, and other seeds"
    return Finding("note", seen, cause, advice, is_a_guess=True)


def evaluation_differs(run: History) -> Finding | None:
    fresh, last, first = run.evaluation, run.last, run.first
    if fresh is None or last is None or first is None or run.summary.get("eval_env"):
        return None
    margin = max(abs(last.value - first.value) / 3, float(run.scores[-run.window :].std()))
    is_worse = last.exceeds(fresh, margin)
    if not (is_worse or fresh.exceeds(last, margin)):
        return None
    seen = (
        f"The evaluation averaged {number(fresh.value)}, and the last training episodes "
        f"{number(last.value)}"
    )
    level: Level = "warning" if is_worse and not run.has_succeeded else "note"
    limit, cap = (run.settings[f"{part}.max_episode_steps"] for part in ("train", "eval"))
    if limit not in (None, cap) and limit == run.metric("episode/length", since=0.8).max(initial=0):
        cause = "Training cuts its episodes shorter than the evaluation does"
        return Finding("note", seen, cause, f"eval.max_episode_steps={limit}")
    if run.summary["eval"].get("capped") and cap < run.typical("episode/length", since=0.8):
        cause = "The evaluation cuts its episodes shorter than training does"
        return Finding(level, seen, cause, "eval.max_episode_steps=27000")
    if run.settings["eval.greedy"]:
        cause = "The evaluation takes the most likely action, and training draws one"
        return Finding(level, seen, cause, "eval.greedy=false") if is_worse else None
    if not is_worse:  # the last episodes trail a policy that is still improving
        return None
    cause = "The last updates did harm, or a new copy of the environment differs from a used one"
    return Finding(level, seen, cause, "rlgrad-eval --checkpoint best, and --check")


def _best_window(run: History) -> int | None:
    """Where the best stretch of episodes ends, if the run has since lost much of that gain."""
    if run.first is None or run.last is None:
        return None
    sums = np.r_[0, run.scores.cumsum()]
    end = int((sums[run.window :] - sums[: -run.window]).argmax()) + run.window
    best = mean_of(run.scores[end - run.window : end])
    best = best._replace(error=1.5 * best.error)  # the highest of many is partly luck
    final = max(run.last, run.evaluation or run.last)
    has_fallen = best.exceeds(final, (best.value - run.first.value) / 5)
    margin = 0 if run.target is None else (run.target - run.first.value) / 10
    return end if has_fallen and best.exceeds(run.first, margin) else None
