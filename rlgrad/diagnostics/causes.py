"""One function for each finding that can explain a poor score: in the task or in the updates."""

import math

import numpy as np

from rlgrad.diagnostics.history import Array, Finding, History, Level
from rlgrad.system.text import number

_LONG_EPISODE = 3000  # steps


def reward_constant(run: History) -> Finding | None:
    """Find a reward that never varied."""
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
    """Find observations that never changed."""
    varying = run.metric("check/observations_varying")
    if len(varying) < 2 or varying.any():
        return None
    seen = f"No number in the observations changed, in {len(varying)} rollouts that were examined"
    advice = "--check to see their ranges, and look at what step() and env.wrappers return"
    return Finding(run.doubt, seen, "The agent is blind", advice)


def observations_clipped(run: History) -> Finding | None:
    """Find observations that mostly lay at a bound of their space."""
    if not (share := run.typical("check/observations_clipped", since=0.25)) > 0.5:
        return None
    seen = f"{share:.0%} of the observed numbers lay at a bound of their space"
    advice = "--check to see their ranges, and widen any clip in the environment or env.wrappers"
    return Finding(run.doubt, seen, "Clipping hides how far beyond it they were", advice)


def observations_unscaled(run: History) -> Finding | None:
    """Find inputs that are far from 1 in size, and are not normalised."""
    size = run.typical("check/input_size")
    if not (size > 30 or 0 < size < 0.003):
        return None
    seen = f"The network's inputs were about {number(size)} in size"
    cause = "Its first weights suit inputs near 1"
    return Finding(run.doubt, seen, cause, "env.normalize_observations=true")


def actions_at_bounds(run: History) -> Finding | None:
    """Find continuous actions that were mostly clipped."""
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
    """Find action bounds so wide that the actions stayed noise."""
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
    """Find a payment at the time limit, which bootstrapping would count twice."""
    gap = abs(run.typical("check/truncation_reward", until=0.5))
    if not (gap > 3 and run.settings["env.bootstrap_truncations"]):
        return None
    seen = f"The reward at a truncation lay {gap:.0f} deviations from the others"
    cause = "If that payment ends the task, the critic wrongly expects it to go on"
    return Finding("warning", seen, cause, "env.bootstrap_truncations=false")


def episodes_never_end(run: History) -> Finding | None:
    """Find episodes that did not end, in training or in the evaluation."""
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
    """Find updates that moved the policy too far."""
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
    """Find updates that hardly moved the policy."""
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
    """Find a policy that stopped exploring before it had learned the task."""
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
    """Find an entropy bonus that keeps the policy random."""
    bonus = run.settings.get("algo.entropy_weight", 0)
    share = run.typical("check/entropy_share", since=0.75)
    std = run.typical("check/action_std", since=0.75)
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
    """Find a value loss that drowns the policy's gradient in a shared encoder."""
    weight = run.settings.get("algo.value_weight", 1)
    loss = weight * run.typical("loss/value")
    if not (run.summary.get("shared_encoder") and loss > 5):
        return None
    seen = f"The weighted value loss was about {number(loss)}, where under 1 is usual"
    cause = "The policy shares its encoder with the value, whose gradient drowns its own"
    advice = "algo.value_weight=0.5" if weight > 5 else "env.normalize_rewards=true"
    return Finding(run.doubt, seen, cause, f"{advice} network.shared=false")


def critic_explains_nothing(run: History) -> Finding | None:
    """Find a critic that is not trained, or cannot reach the returns' scale."""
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
    """Find a discount that looks ahead only a small part of an episode."""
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
