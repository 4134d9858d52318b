"""One function for each finding about the score: how it compares, and how it moved."""

import math

import numpy as np

from rlgrad.diagnostics.history import ZERO, Finding, History, Level, mean_of
from rlgrad.system.text import number

_FEWEST_FOR_RARE = 20  # episodes, of which one can be called rare
_OUTSIZE = 5  # times the usual score or its spread, whichever is larger


def worse_than_random(run: History) -> Finding | None:
    """Find a score that fell in training, and ended below random play."""
    if not (run.random and run.final and ZERO.exceeds(run.lead)):
        return None
    if run.has_improved or run.pays_for_limits:
        return None
    if run.last and run.first and not (run.is_pretrained or run.first.exceeds(run.last)):
        return None  # only the evaluation is worse
    cause = (
        "The agent learns the opposite of the score. Usual causes are a reward with the wrong sign "
        "in a wrapper, clipped rewards, a short algo.gamma, and an end that costs more than it pays"
    )
    advice = "--check to see the rewards"
    return Finding("warning", _beside_random(run), cause, advice, is_a_guess=True)


def no_better_than_random(run: History) -> Finding | None:
    """Find an agent with no clear lead over random play."""
    if not (run.random and run.final) or math.isinf(run.lead.error) or run.pays_for_limits:
        return None
    if run.has_improved or worse_than_random(run) or _best_window(run) is not None:
        return None
    if run.lead.exceeds(ZERO, errors=1.5) and not run.lead.exceeds(ZERO):
        return Finding("note", _beside_random(run), "That gap could be luck", "eval.episodes=200")
    advice = f"train.total_steps={_rounded(4 * run.steps)}, and --check to see the environment"
    return Finding("warning", _beside_random(run), "No cause is known", advice, is_a_guess=True)


def _beside_random(run: History) -> str:
    assert run.final
    assert run.random
    return (
        f"The agent averaged {number(run.final.value)}, and random play {number(run.random.value)}"
    )


def fell_from_best(run: History) -> Finding | None:
    """Find a score that lost much of what it had gained."""
    if run.last is None or (end := _best_window(run)) is None:
        return None
    kept = run.evaluated("eval_best")
    if run.has_limits and not run.keeps_limits("eval_best"):
        return None  # the higher score may have been earned by breaking them
    if kept and run.evaluation and not kept.exceeds(run.evaluation, errors=1):
        return None  # on the same episodes, best.pt was no better
    best = run.scores[end - run.window : end].mean()
    seen = (
        f"The score fell from {number(best)} at step {run.episode_steps[end - 1]:,.0f} "
        f"to {number(run.last.value)}"
    )
    cause = "Late updates were too long or too noisy. best.pt keeps the earlier weights"
    advice = f"optimizer.lr={run.settings['optimizer.lr'] / 3:.1g} optimizer.schedule=linear"
    return Finding("note" if run.has_succeeded else "warning", seen, cause, advice)


def still_improving(run: History) -> Finding | None:
    """Find a score that was still rising when the budget ended."""
    fifths = [run.metric("episode/return", start / 5, (start + 1) / 5) for start in range(5)]
    if not (run.has_improved and run.first and run.last and run.final) or fell_from_best(run):
        return None
    if not run.last.exceeds(run.first) and run.final.exceeds(run.last):
        seen = f"The evaluation, at {number(run.final.value)}, is ahead of the training score"
    elif min(map(len, fifths)) >= 3:
        means = list(map(mean_of, fifths))
        earlier, later = means[-2:]
        # Where the score is a cost, the gain on the first episodes can dwarf all that is left.
        margin = min(abs(later.value - run.first.value), abs(later.value)) / 20
        # A rise in each of the last fifths is hardly luck, however noisy each one is.
        is_steady = means[1:] == sorted(means[1:])
        if not later.exceeds(earlier, margin, errors=0 if is_steady else 2):
            return None
        seen = (
            f"The score rose from {number(earlier.value)} to {number(later.value)} in the last "
            "fifth of the run"
        )
    else:
        return None
    advice = f"train.total_steps={_rounded(2 * run.steps)}, in a new run or with resume="
    return Finding("note", seen, "The budget ended before the learning did", advice)


def below_target(run: History) -> Finding | None:
    """Find a score that rose, and then stayed short of the target."""
    if run.target is None or run.last is None or not run.has_improved:
        return None
    if still_improving(run) or fell_from_best(run):
        return None
    seen = (
        f"The score ended at {number(run.last.value)}, short of {number(run.target)}, with no "
        "clear rise in the last fifth of the run"
    )
    cause = "No cause is known"
    advice = f"train.total_steps={_rounded(2 * run.steps)}, and other seeds"
    return Finding("note", seen, cause, advice, is_a_guess=True)


def evaluation_differs(run: History) -> Finding | None:
    """Find an evaluation that is far from the last training episodes."""
    fresh = run.evaluation
    last = run.last
    first = run.first
    if fresh is None or last is None or first is None:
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
    limit = run.settings["train.max_episode_steps"]
    cap = run.settings["eval.max_episode_steps"]
    if limit not in (None, cap) and limit == run.metric("episode/length", since=0.8).max(initial=0):
        cause = "Training cuts its episodes shorter than the evaluation does"
        return Finding("note", seen, cause, f"eval.max_episode_steps={limit}")
    if run.summary["eval"].get("capped") and cap < run.typical("episode/length", since=0.8):
        cause = "The evaluation cuts its episodes shorter than training does"
        return Finding(level, seen, cause, "eval.max_episode_steps=27000")
    if not is_worse:  # the last episodes drew their actions, or trail a policy that is improving
        return None
    if run.is_greedy and run.settings["eval.greedy"] != "auto":  # auto has tried drawing them
        cause = "The evaluation takes the most likely action, and training draws one"
        return Finding(level, seen, cause, "eval.greedy=false")
    cause = "The last updates did harm, or a new environment differs from a used one"
    return Finding(level, seen, cause, "rlgrad-eval --checkpoint best, and --check")


def limit_not_met(run: History) -> Finding | None:
    """Find a limit of `constraints` that the final evaluation exceeded."""
    broken = {key: result for key, result in run.limits("eval").items() if not result["met"]}
    if not broken:
        return None
    seen = "The evaluation broke a limit: " + ", and ".join(
        f"{key} averaged {number(result['mean'])} against at most {number(result['limit'])}"
        for key, result in broken.items()
    )
    if all(result["ci"] and result["ci"][0] <= result["limit"] for result in broken.values()):
        cause = "Its episodes are too few to tell whether that is luck"
        episodes = _rounded(10 * run.summary["eval"]["episodes"])
        return Finding("warning", seen, cause, f"eval.episodes={episodes}, or a tighter limit")
    cause = "The budget ended before the agent learned to keep it, or no policy can"
    advice = f"train.total_steps={_rounded(2 * run.steps)}, and a rule of your own with policy="
    return Finding("warning", seen, cause, advice)


def rare_reward(run: History) -> Finding | None:
    """Find rare, outsize losses late in training that the evaluation was too short to meet."""
    scores = run.metric("episode/return", since=0.5)
    if run.evaluation is None or len(scores) < _FEWEST_FOR_RARE:
        return None
    low, usual, high = np.quantile(scores, [0.1, 0.5, 0.9])
    threshold = low - _OUTSIZE * max(abs(usual), high - low)
    losses = scores[scores < threshold]
    if not (run.metric("episode/return", since=0.75) < threshold).any():
        return None  # they have stopped
    returns = run.summary["eval"]["returns"]
    share = len(losses) / len(scores)
    if min(returns) < threshold or share * len(returns) > 3:  # it met them, or surely would have
        return None
    cost = share * (usual - losses.mean())
    if cost <= max(abs(usual) / 20, run.evaluation.error):
        return None
    seen = (
        f"{len(losses):,} of the last {len(scores):,} training episodes averaged "
        f"{number(losses.mean())}, where {number(usual)} was usual"
    )
    cause = (
        f"The evaluation's {len(returns):,} episodes met no such loss, so its mean may be "
        f"{number(cost, 2)} too high"
    )
    return Finding("note", seen, cause, f"eval.episodes={_rounded(min(10 / share, 10**6))}")


def _rounded(count: float) -> int:
    """Keep two significant digits, as someone who types the number would."""
    return int(float(f"{count:.2g}"))


def _best_window(run: History) -> int | None:
    """Return where the best stretch of episodes ends, if much of its gain was lost again."""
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
