"""Findings about what the environment gave, and what it was given."""

import numpy as np

from rlgrad.diagnosis.finding import Finding
from rlgrad.diagnosis.history import History, Level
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
    elif run.settings["network.action_std"] > 1:
        advice = "network.action_std=0.5"
    else:  # the best actions may really be the extreme ones
        level: Level = "note" if run.has_improved else run.doubt
        return Finding(level, seen, cause, f"optimizer.lr={run.settings['optimizer.lr'] / 3:.1g}")
    return Finding(run.doubt, seen, cause, advice)


def episodes_never_end(run: History) -> Finding | None:
    envs = run.settings["env.num_envs"] * run.settings.get("train.ranks", 1)
    since = (run.steps - run.episode_steps.max(initial=0)) // envs
    evaluation = run.summary.get("eval") or {}
    cap, capped = run.settings["eval.max_episode_steps"], evaluation.get("capped", 0)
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
