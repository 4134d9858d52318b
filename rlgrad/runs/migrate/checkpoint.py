"""Older checkpoints: first the agent, and for resuming the state of its training."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rlgrad.config.types import State
from rlgrad.envs.spaces import bounds_of, choice_counts, discrete_and_continuous, observation_parts
from rlgrad.envs.spec import EnvSpaces
from rlgrad.nets.normalizer import reservoir_rows
from rlgrad.runs.migrate import FORMAT
from rlgrad.runs.migrate.settings import upgrade_config

_MOMENTS = ("samples", "mean", "variance")


def upgrade_agent(
    state: State, get_spaces: Callable[[State], Any], read_last: Callable[[], State | None]
) -> State:
    """Upgrade all of a checkpoint that acting needs. For the earliest, it asks for the spaces."""
    stored = state["config"]
    state = state | {"config": upgrade_config(stored)}
    if state["format"] == FORMAT:
        return state
    state["greedy"] = None  # no way to act was chosen for such an agent
    state["excess"] = 0.0
    if state["format"] == 3:
        return state
    if state["format"] == 2:
        return _with_reservoirs(state)
    state["format_1"] = stored
    env = stored["env"]
    if "interface" not in state:
        state["interface"] = get_spaces(state["config"]).saved()
    if "temperature" not in state and state["config"]["train"]["final_temperature"] != 1:
        # A `best.pt` did not say whether it was cold. It is if it has the weights of `last.pt`.
        last = read_last() or {"agent": {}}
        pairs = zip(state["agent"].values(), last["agent"].values(), strict=False)
        if all(a.equal(b) for a, b in pairs):
            state["temperature"] = last.get("temperature", 1.0)
    return _with_reservoirs(_agent(state, env.get("revision", 1), env.get("scale_actions", False)))


def _agent(state: State, revision: int, scales_actions: bool) -> State:
    weights = dict(state["agent"])
    for name in weights if revision == 1 else ():
        if name.startswith(("inputs.", "returns.")) and name.endswith(".variance"):
            weights[name] = weights[name].double() + 1e-8  # which the normaliser used to add
    state = {"origin": None, "env_statistics": {}, "temperature": 1.0, **state, "agent": weights}
    state["action_origin"] = None

    space = EnvSpaces.from_saved(state["interface"]).action_space
    discrete, box = discrete_and_continuous(space)
    head = "policy_head." if discrete is None else "policy_head.numbers."
    if box is None or f"{head}log_std" not in weights:
        return state
    # The scale of the actions followed from their bounds, by a rule that changed once.
    low, high = bounds_of(box)
    huge = 1e6 if revision == 1 else 1e30
    has_low = (-low <= huge) & scales_actions
    has_high = (high <= huge) & scales_actions
    low = np.where(has_low, low, 0)
    high = np.where(has_high, high, 0)
    has_both = has_low & has_high & (low < high)
    bound = np.where((has_low != has_high) & (revision > 1), low + high, 0)
    centre = np.where(has_both, (low + high) / 2, bound)
    scale = np.where(has_both, (high - low) / 2, np.fmax(1, abs(bound) / 100))
    origin = np.where((abs(centre) > 1000 * scale) & (revision > 1), centre, 0)
    weights[f"{head}centre"] = weights[f"{head}log_std"].new_tensor(centre - origin)
    weights[f"{head}scale"] = weights[f"{head}log_std"].new_tensor(scale)
    if origin.any():
        choices = np.zeros(len(choice_counts(space)))
        state["action_origin"] = origin if discrete is None else np.r_[choices, origin]
    return state


def _with_reservoirs(state: State) -> State:
    """From format 2 to 3. A normaliser had running moments, and was linear up to its clip."""
    weights = dict(state["agent"])
    if "returns.mean" in weights:
        samples, mean, variance = (weights.pop(f"returns.{key}").item() for key in _MOMENTS)
        size = math.sqrt(mean**2 + variance)
        weights["return_scale"] = torch.tensor([samples / 1024, size], dtype=torch.float64)
    for index, part in enumerate(_parts(state)):
        layer = f"inputs.layers.{index}."
        if f"{layer}variance" not in weights:
            continue
        std = weights.pop(f"{layer}variance").double().sqrt()
        mean = weights[f"{layer}mean"].double()
        rows = torch.linspace(-1, 1, reservoir_rows(part.size)).roll(1)
        rows[:2] = rows[:2].flip(0)
        rows = rows.view(-1, *[1] * len(part.shape)) / rows.std(correction=0)
        # A constant was rounded to float32 first, and now that rounding must not look like news.
        inverse_std = 1 / std.where(std > 0, mean.abs() / 1000).clamp(min=1e-30)
        mean = mean + torch.as_tensor(_origin(state, part))
        new = {"mean": mean, "inverse_std": inverse_std, "reservoir": mean + std * rows}
        new |= {"gain": torch.ones(part.shape), "knee": torch.tensor(10.0)}
        weights |= {layer + key: value for key, value in new.items()}
    return state | {"agent": weights}


def _parts(state: State) -> list[Any]:
    return observation_parts(EnvSpaces.from_saved(state["interface"]).observation_space)


def _origin(state: State, part: Any) -> Any:
    """What was taken off a part's numbers before they were rounded to float32."""
    origin = state["origin"]
    return 0.0 if origin is None else origin.ravel()[part.columns].reshape(part.shape)


def upgrade_training_state(state: State) -> State:
    """Upgrade the rest of a `last.pt`, after `upgrade_agent`."""
    if state["format"] == 1:
        state = _training_state(state)
    for own in state["ranks"] if state["format"] < 3 else ():
        own["collector"]["carry_over"] = _carried(own["collector"]["carry_over"], state)
        if pool := own["pool"]:
            pool["earlier"] = {k: _with_reservoirs(v) for k, v in pool["earlier"].items()}
    return state if state["format"] == FORMAT else _with_averages(state)


def _with_averages(state: State) -> State:
    """From format 3 to 4, which added averaged weights, constraints and rare losses."""
    for own in state["ranks"]:
        own["rare_losses"] = {"kept": {}, "count": 0, "steps": 0, "last": 0}
        own["teacher"] = None
        own["replay"] = None
    scores = state["scores"] | {"lengths": [], "costs": {}}
    stop_rule = state["stop_rule"] | {
        "next_confirmation": state["stop_rule"]["next_confirmation"][0]
    }
    state = state | {"stop_rule": stop_rule}
    return state | {"scores": scores, "trained": None, "average": None, "constraints": None}


def _training_state(state: State) -> State:
    """From format 1 to format 2."""
    config = state["format_1"]
    steps = state["steps"]
    scores = state["scores"]
    course = {"best": None, "best_at": 0, **scores.get("course", {})}
    waits = {"steps": 0, "next_step": 0, "next_episode": 0, **scores.get("confirmations", {})}
    reasons = {
        "is_dismissed": "a callback stopped it",
        "is_hopeless": "it trails the search's earlier trials",
    }
    stop_rule = {
        "solved": scores["solved"],
        "has_reached_target": scores["good_enough_to_stop"],
        "reason": next((text for key, text in reasons.items() if course.get(key)), None),
        "best": course["best"],
        "best_step": course["best_at"],
        "confirmation_steps": waits["steps"],
        "next_confirmation": (waits["next_step"], waits["next_episode"]),
    }
    episode_budget = config["train"]["total_episodes"] or math.inf
    progress = max(steps / config["train"]["total_steps"], scores["episodes"] / episode_budget)
    learner = {"head": {}, "rate_factor": 1.0, "remaining": max(0.0, 1 - progress)}
    recorder = {"logged_at": steps, "evaluated_at": steps, "episode_at": 0, "unlogged": {}}
    recorder |= {"env_sources": [], "callbacks": {}}
    recorder["python_callbacks"] = config["train"].get("python_callbacks", [])
    first = state | {"shuffle": state["learner"]["generator"]}
    return state | {
        "scores": {"lowest": math.inf} | scores,
        "stop_rule": stop_rule,
        "learner": learner | state["learner"],
        "recorder": recorder | state.get("recorder", {}),
        "ranks": [_rank(own, state) for own in (first, *state.get("other_ranks", ()))],
    }


def _rank(own: State, state: State) -> State:
    env = state["config"]["env"]
    old = own["collector"]
    parts = _parts(state)
    count = env["num_envs"]
    keys = list(env["log_info"])
    totals = np.zeros((1 + len(keys), 3, count))  # the sum, the count and the last of each
    envs: Any
    if isinstance(old["envs"], dict):
        envs, lengths = _simulator(old["envs"], parts, totals)
    elif "moves" in old["envs"][0]:
        # Each agent's score so far was not stored, so the games that are under way restart.
        envs = [game | {"outcome": {"moves": -len(game["moves"])}} for game in old["envs"]]
        lengths = np.zeros(count, int)
        totals = totals[:0]
    else:
        envs = [_plain_env(each, parts) for each in old["envs"]]
        lengths = np.array([each["length"] for each in envs])
        for index, each in enumerate(old["envs"]):
            info = [each.get("info", {}).get(key, (0, 0, 0)) for key in keys]
            totals[..., index] = [(each["score"], each["length"], 0), *info]

    offset = old.get("reward_offset", {"value": 0.0, "length": None})
    collector = {
        **{"memory": 0.0, **old, "envs": envs, "held": {}},
        "episode_stats": {
            "totals": {key: rows.tobytes() for key, rows in zip(["", *keys], totals, strict=False)},
            "lengths": lengths,
        },
        "rewards": {
            "constant": offset["value"],
            "max_age": offset["length"] or 0,
            "ages": lengths if len(totals) else 0,
            "returns": old.get("returns_so_far", 0.0),
        },
    }
    pool = own.get("pool")
    if pool:
        earlier = {k: _agent(v, 2, env["scale_actions"]) for k, v in pool["earlier"].items()}
        pool = pool | {"earlier": earlier}
    return {"collector": collector, "shuffle": own["shuffle"], "pool": pool}


def _split(data: bytes, parts: list[Any], count: int) -> list[Any]:
    """Observations were stored as rows of bytes, float32 or float64."""
    itemsize = len(data) // count // parts[-1].columns.stop
    rows = np.frombuffer(data, {1: "u1", 4: "f4", 8: "f8"}[itemsize]).reshape(count, -1)
    return [rows[:, p.columns].reshape(count, *p.shape).astype(p.dtype) for p in parts]


def _plain_env(old: State, parts: list[Any]) -> State:
    inner = old["env"]
    rng = np.random.default_rng(0).bit_generator.state
    if isinstance(inner, dict) and inner.keys() >= {"seed", "random", "actions"}:  # a replay
        outcome = dict(zip(("score", "rng"), inner.get("outcome", ())[1:], strict=False))
        inner = {"calls": [], "statistics": {}, **inner, "outcome": outcome}
    elif isinstance(inner, dict) and inner.keys() >= {"start", "moves", "paid"}:  # self-play
        outcome = {"totals": inner["outcome"][1:]}
        inner = inner | {"memories": [inner["memory"]] * 2, "outcome": outcome}
    elif isinstance(inner, dict) and "emulator" in inner:
        rng = inner["random"]
    obs = [array.tobytes() for array in _split(old["obs"], parts, 1)]
    changed = {"env": inner, "obs": obs, "global_rng": old.get("chance")}
    return {"mask": True, "random": rng} | old | changed


def _simulator(old: State, parts: list[Any], totals: Any) -> tuple[State, Any]:
    """Also fills `totals` in, and returns the episodes' lengths."""
    obs, mask, scores, lengths, waiting, resetting, info = old["arrays"]
    count = totals.shape[-1]
    lengths = np.frombuffer(lengths, np.int64).copy()
    totals[0, :2] = np.frombuffer(scores), lengths
    totals[1:] = np.frombuffer(info or b"").reshape(3, count, len(totals) - 1).transpose(2, 0, 1)
    waiting, resetting, mask = (
        np.frombuffer(x or b"", bool).copy() for x in (waiting, resetting, mask)
    )
    mask = mask.reshape(count, len(mask) // count)
    tensors = [lengths, waiting, resetting, mask, *_split(obs, parts, count)]
    return {"sim": old["sim"], "tensors": tensors, "global_rng": old["chance"]}, lengths


def _carried(old: State, state: State) -> State:
    """Observations were rows of float32, or of bytes with four for each float."""
    if not (old and len(old["valid"])):
        return {}
    nothing = old["values"][..., None][..., :0]
    new: State = {"masks": nothing.bool(), "states": nothing, "parts": []}
    names = {"terminal": "return_ends", "last": "episode_ends"}
    new |= {names.get(key, key): value for key, value in old.items()}
    rows = new.pop("obs").flatten(0, 1).numpy().reshape(old["valid"].numel(), -1)
    for part in _parts(state):
        kind = np.dtype("u1" if rows.dtype == part.dtype == "u1" else "f4")
        values, rows = np.split(rows, [part.size * kind.itemsize // rows.itemsize], 1)
        values = values.copy().view(kind).reshape(-1, *part.shape) + _origin(state, part)
        new["parts"].append(nothing.double().new_tensor(values))
    return new
