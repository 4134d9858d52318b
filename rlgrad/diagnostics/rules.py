"""One function for each finding: symptoms in the environment and the updates, then the score."""

import math

import numpy as np

from rlgrad.diagnostics.history import ZERO, Array, Finding, History, Level, mean_of
from rlgrad.system.text import number

_LONG_EPISODE = 3000  # steps


def reward_constant(run: History) -> Finding | None:
    spreads = run.metric("check/reward_spread")
    if spreads.any() or (np.ptp(run.scores) > 0 if len(run.scores) else len(spreads) < 3):
        return None
    if 0 < len(run.scores) < 20:
        return None
    seen = (
        f"All {len(run.scores):,} episodes scored {number(run.scores[0])}"
        if len(run.scores)
        else f"The reward was the same in each of {run.steps:,} steps"
    )
    cause = "No action ever proved better than another, so the reward is too rare or is broken"
    advice = (
        "env.clip_rewards=false"
        if run.settings["env.clip_rewards"] and run.settings["env._target_"] != "rlgrad.envs.Atari"
        else "--check to see the rewards, and then a reward for partial progress or an easier start"
    )
    return Finding("warning", seen, cause, advice)


def observations_constant(run: History) -> Finding | None:
    varying = run.metric("check/observations_varying")
    if len(varying) < 2 or varying.any():
        return None
    seen = f"No number in the observations changed, in {len(varying)} rollouts that were examined"
    advice = "--check to see their ranges, and look at what step() and env.wrappers return"
    return Finding(run.doubt, seen, "The agent is blind", advice)


def observations_clipped(run: History) -> Finding | None:
    if not (share := run.typical("check/observations_clipped", since=0.25)) > 0.5:
        return None
    seen = f"{share:.0%} of the observed numbers lay at a bound of their space or of the normaliser"
    advice = "--check to see their ranges, and widen any clip in the environment or env.wrappers"
    return Finding(run.doubt, seen, "Clipping hides how far beyond it they were", advice)


def observations_unscaled(run: History) -> Finding | None:
    size = run.typical("check/input_size")
    if not (size > 30 or 0 < size < 0.003):
        return None
    seen = f"The network's inputs were about {number(size)} in size"
    cause = "Its first weights suit inputs near 1"
    return Finding(run.doubt, seen, cause, "env.normalize_observations=true")


def actions_at_bounds(run: History) -> Finding | None:
    if not (share := run.typical("check/actions_clipped", since=0.75)) > 0.8:
        return None
    seen = f"{share:.0%} of the actions lay beyond their bounds, and were clipped"
    cause = "All those look alike to the environment, so little is learned from them"
    if not run.settings["env.scale_actions"]:
        advice = "env.scale_actions=true network.action_std=0.5"
    elif _first_std(run) > 1:
        advice = "network.action_std=0.5"
    else:  # the best actions may really be the extreme ones
        level: Level = "note" if run.has_improved else run.doubt
        return Finding(level, seen, cause, f"optimizer.lr={run.settings['optimizer.lr'] / 3:.1g}")
    return Finding(run.doubt, seen, cause, advice)


def bounds_too_wide(run: History) -> Finding | None:
    scale = run.typical("check/action_scale")
    is_mostly_noise = run.typical("check/action_signal", since=0.75) < 0.1
    if not (scale >= 10 and is_mostly_noise):
        return None
    seen = (
        f"The actions' bounds reach {number(scale)} from their centre, and the actions were noise"
    )
    cause = "If the bounds are only a stand-in, that noise hides the small actions that work"
    return Finding("warning", seen, cause, "env.scale_actions=false")


def paid_at_truncation(run: History) -> Finding | None:
    gap = abs(run.typical("check/truncation_reward", until=0.5))
    if not (gap > 3 and run.settings["env.bootstrap_truncations"]):
        return None
    seen = f"The reward at a truncation lay {gap:.0f} deviations from the others"
    cause = "If that payment ends the task, the critic wrongly expects it to go on"
    return Finding("warning", seen, cause, "env.bootstrap_truncations=false")


def episodes_never_end(run: History) -> Finding | None:
    envs = run.settings["env.num_envs"] * run.summary.get("ranks", 1)
    since = (run.steps - run.episode_steps.max(initial=0)) // envs
    evaluation = run.summary.get("eval") or {}
    cap = run.settings["eval.max_episode_steps"]
    capped = evaluation.get("capped", 0)
    if since > max(_LONG_EPISODE, 5 * run.metric("episode/length").max(initial=0)):
        seen = f"No episode has ended in the last {since:,.0f} steps of each environment"
    elif capped and capped == evaluation["episodes"] and cap > _LONG_EPISODE:
        seen = f"Every episode of the evaluation was stopped at {cap:,} steps"
    else:
        return None
    cause = "With no end there is no score, and no fresh start"
    level: Level = (
        "note" if run.has_improved or run.settings["train.max_episode_steps"] else "warning"
    )
    return Finding(level, seen, cause, "train.max_episode_steps=500 eval.max_episode_steps=500")


def steps_too_large(run: History) -> Finding | None:
    kl = _kl(run)
    entropy = run.metric("train/entropy")
    seen = None
    if len(kl) and (kl.max() > 2 or np.quantile(kl, 0.75) > 0.2):
        seen = f"One update changed the policy by a KL of {number(kl.max())}, where 0.01 is usual"
    elif (
        len(kl)
        and _has_collapsed(run)
        and not run.is_pretrained
        and 0 <= entropy[:2].min(initial=1) < 0.02
    ):
        seen = f"The first updates took the policy's entropy to {entropy[:2].min():.3f}"
    if seen is None or _first_std(run) < 0.02:  # beside so little noise, any step is long
        return None
    if run.settings.get("algo.clip", 0) > 0.5 and not run.settings.get("algo.kl_weight"):
        return Finding("warning", seen, "So wide a clip does not hold it back", "algo.clip=0.2")
    lr = run.settings["optimizer.lr"]
    advice = f"optimizer.lr={min(lr / 3, _usual_lr(run)):.1g}"
    return Finding(run.doubt, seen, "Steps that long undo what was learned", advice)


def steps_too_small(run: History) -> Finding | None:
    kl = _kl(run, until=0.7)
    entropy = run.typical("train/entropy", until=0.7)
    # PPO takes many gradient steps in an update, and the others one.
    limit = 1e-4 if len(run.metric("train/kl")) else 2e-6
    is_warming_up = run.settings.get("optimizer.warmup_steps", 0) > run.steps / 3
    if len(kl) < 3 or np.quantile(kl, 0.9) > limit or 0 <= entropy < 0.05 or is_warming_up:
        return None
    seen = f"The updates changed the policy by a KL of {np.median(kl):.1g}, where 0.01 is usual"
    lr = run.settings["optimizer.lr"]
    limits = {"algo.clip": 0.2, "optimizer.max_grad_norm": 0.5}
    for key, usual in limits.items():
        if (run.settings.get(key) or usual) < usual / 10:
            return Finding(run.doubt, seen, f"{key} holds every step back", f"{key}={usual}")
    if lr >= _usual_lr(run):  # then the gradient is at fault, and another finding says why
        return None
    advice = f"optimizer.lr={max(3 * lr, _usual_lr(run)):.1g}"
    return Finding(run.doubt, seen, "Steps that short get nowhere within the budget", advice)


def entropy_collapsed(run: History) -> Finding | None:
    if not _has_collapsed(run) or (run.has_improved and run.target is None):
        return None  # with no target, the task may well be solved
    cause = "It stopped trying other actions before it had learned the task"
    if not math.isnan(std := run.typical("check/action_std", since=0.75)):
        seen = f"The deviation of the policy's actions is only {number(std)}"
        if _first_std(run) < 0.1:
            return Finding(run.doubt, seen, cause, "network.action_std=0.5")
    else:
        seen = f"The policy's entropy fell to {run.typical('train/entropy', since=0.75):.3f}"
    bonus = max(0.02, 3 * run.settings.get("algo.entropy_weight", 0))
    advice = f"optimizer.lr={min(run.settings['optimizer.lr'] / 2, _usual_lr(run) * 3):.1g}"
    if "algo.entropy_weight" in run.settings:
        advice = f"algo.entropy_weight={bonus:.1g} {advice}"
    return Finding(run.doubt, seen, cause, advice)


def entropy_too_high(run: History) -> Finding | None:
    bonus = run.settings.get("algo.entropy_weight", 0)
    share, std = (
        run.typical(f"check/{key}", since=0.75) for key in ("entropy_share", "action_std")
    )
    if bonus < 0.15 or not (share > 0.85 or std > max(1, _first_std(run))):
        return None
    seen = (
        f"The policy still has {share:.0%} of the entropy of random play"
        if share > 0
        else f"The deviation of the policy's actions grew to {number(std)}"
    )
    cause = "The entropy bonus pays more than the task does"
    return Finding("warning", seen, cause, "algo.entropy_weight=0.01")


def value_loss_dominates(run: History) -> Finding | None:
    weight = run.settings.get("algo.value_weight", 1)
    loss = weight * run.typical("loss/value")
    if not (run.summary.get("shared_encoder") and loss > 5):
        return None
    seen = f"The weighted value loss was about {number(loss)}, where under 1 is usual"
    cause = "The policy shares its encoder with the value, whose gradient drowns its own"
    advice = "algo.value_weight=0.5" if weight > 5 else "env.normalize_rewards=true"
    return Finding(run.doubt, seen, cause, f"{advice} network.shared=false")


def critic_explains_nothing(run: History) -> Finding | None:
    explained = run.metric("train/explained_variance", since=0.5)
    if len(explained) and (weight := run.settings.get("algo.value_weight", 1)) == 0:
        # GAE's targets hold the critic's own values, so even an untrained one seems to fit them.
        seen = f"The critic's loss has a weight of {weight:g}"
        cause = "So it is never trained"
        return Finding(run.doubt, seen, cause, "algo.value_weight=0.5")
    loss = run.typical("loss/value", since=0.5)
    is_in_reach = run.settings["env.normalize_rewards"] or 1e-3 < loss < 10
    if is_in_reach or len(explained) < 3 or np.quantile(explained, 0.75) > 0.03:
        return None
    seen = f"The critic explained {max(0, np.median(explained)):.0%} of the variance of the returns"
    cause = f"Its loss of {number(loss)} shows returns on a scale that it cannot reach"
    return Finding(run.doubt, seen, cause, "env.normalize_rewards=true")


def discount_too_short(run: History) -> Finding | None:
    gamma = run.settings.get("algo.gamma", 1)
    length = run.typical("episode/length")
    if gamma > 0.85 or not length * (1 - gamma) > 3:
        return None
    seen = f"Returns look {1 / (1 - gamma):.0f} steps ahead, and episodes last {number(length)}"
    return Finding(run.doubt, seen, "A later reward gives an action no credit", "algo.gamma=0.98")


def _kl(run: History, until: float = 1.0) -> Array:
    return np.concatenate([run.metric(key, until=until) for key in ("train/kl", "check/kl")])


def _has_collapsed(run: History) -> bool:
    if len(run.metric("check/action_std")):
        return run.typical("check/action_std", since=0.75) < 0.02 and not run.has_improved
    return run.typical("check/entropy_share", since=0.75) < 0.03


def _first_std(run: History) -> float:
    std = run.settings["network.action_std"]
    return 1.0 if std == "auto" else float(std)


def _usual_lr(run: History) -> float:
    name = str(run.settings["optimizer._target_"])
    return 0.03 if name.endswith("SGD") else 1e-3


def worse_than_random(run: History) -> Finding | None:
    if not (run.random and run.final and ZERO.exceeds(run.lead)) or run.has_improved:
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
    if not (run.random and run.final) or math.isinf(run.lead.error):
        return None
    if run.has_improved or worse_than_random(run) or _best_window(run) is not None:
        return None
    if run.lead.exceeds(ZERO, errors=1.5) and not run.lead.exceeds(ZERO):
        return Finding("note", _beside_random(run), "That gap could be luck", "eval.episodes=200")
    advice = f"train.total_steps={4 * run.steps}, and --check to see the environment"
    return Finding("warning", _beside_random(run), "No cause is known", advice, is_a_guess=True)


def _beside_random(run: History) -> str:
    assert run.final
    assert run.random
    return (
        f"The agent averaged {number(run.final.value)}, and random play {number(run.random.value)}"
    )


def fell_from_best(run: History) -> Finding | None:
    if run.last is None or (end := _best_window(run)) is None:
        return None
    kept = run.evaluated("eval_best")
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
    fifths = [run.metric("episode/return", start / 5, (start + 1) / 5) for start in range(5)]
    if not (run.has_improved and run.first and run.last and run.final) or fell_from_best(run):
        return None
    if not run.last.exceeds(run.first) and run.final.exceeds(run.last):
        seen = f"The evaluation, at {number(run.final.value)}, is ahead of the training score"
    elif min(map(len, fifths)) >= 3:
        *_, earlier, later = means = list(map(mean_of, fifths))
        margin = abs(later.value - run.first.value) / 20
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
    advice = f"train.total_steps={2 * run.steps}, in a new run or with resume="
    return Finding("note", seen, "The budget ended before the learning did", advice)


def below_target(run: History) -> Finding | None:
    if run.target is None or run.last is None or not run.has_improved:
        return None
    if still_improving(run) or fell_from_best(run):
        return None
    seen = (
        f"The score ended at {number(run.last.value)}, short of {number(run.target)}, with no "
        "clear rise in the last fifth of the run"
    )
    cause = "No cause is known"
    advice = f"train.total_steps={2 * run.steps}, and other seeds"
    return Finding("note", seen, cause, advice, is_a_guess=True)


def evaluation_differs(run: History) -> Finding | None:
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
    cause = "The last updates did harm, or a new environment differs from a used one"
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
