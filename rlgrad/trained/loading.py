"""From a checkpoint to its agent, on the CPU and in fp32."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from rlgrad.config.annotations import EVALUATION, PLAY, SCORE
from rlgrad.config.keys import flatten, role_of, unflatten
from rlgrad.config.parsing import parse_config
from rlgrad.config.schema import OPEN_KEYS, Config
from rlgrad.envs.masks import mask_method
from rlgrad.errors import InputError
from rlgrad.nets.agent import Agent
from rlgrad.runs.checkpoints import find_checkpoint
from rlgrad.runs.formats import stored_config
from rlgrad.system.cores import usable_cores
from rlgrad.trained.trust import check_harmless
from rlgrad.training.build import build_agent
from rlgrad.training.environments import build_envs, with_given_env
from rlgrad.training.typed import as_meant

_DEFAULT_EPISODES = 20
_CHANGEABLE = PLAY | SCORE | EVALUATION


@dataclass(frozen=True)
class Trained:
    agent: Agent
    config: Config
    file: Path
    steps: int
    action_space: gym.Space[Any]
    observation_space: gym.Space[Any]
    has_masks: bool  # whether the environment gives them
    has_mask_method: bool


def load_trained(
    run: Path,
    checkpoint: str | None,
    trust: bool,
    overrides: Mapping[str, Any] | None = None,
    env: Any = None,
) -> Trained:
    if checkpoint and run.is_file():
        raise InputError(f"{run} is a checkpoint already. To choose {checkpoint}, give its run.")
    file, state = find_checkpoint(run, checkpoint or "last")
    saved = stored_config(state["config"], components=())
    values = _with_overrides(saved, as_meant(overrides or {}, {}))
    if not trust:
        check_harmless(parse_config(values, components=()), file)
    # Only now may the environment be imported, to see what its arguments mean.
    values = _with_overrides(saved, as_meant(overrides or {}, flatten(values)))
    if env is None:
        config = parse_config(values, components=("env", "network"))
    else:
        config = with_given_env(parse_config(values, components=("network",)), env)

    with closing(build_envs(config.env, [0], None)) as envs:
        has_values = "value_head.weight" in state["agent"]
        agent = build_agent(config, envs, has_values)
    if not agent.fits(state["agent"]):
        raise InputError(
            f"The weights in {file} do not fit observations of shape "
            f"{envs.packing.shape} with the actions {envs.action_space}. "
            "Keep the observations, the actions and the network that the agent was trained with."
        )
    agent.restore(state)
    spaces, has_masks = (envs.action_space, envs.observation_space), bool(envs.steps["has_mask"][0])
    has_method = has_masks and not config.env.legacy and mask_method(envs.first_env) is not None
    return Trained(agent, config, file, state["steps"], *spaces, has_masks, has_method)


def _with_overrides(saved: Config, overrides: Mapping[str, Any]) -> dict[str, Any]:
    for key in overrides:
        if key == "env" or not role_of(key) & _CHANGEABLE:
            evals = [
                k for k in flatten(saved) if k.startswith("eval.") and role_of(k) & _CHANGEABLE
            ]
            raise InputError(
                f"{key} cannot change an evaluation. Leave it out. These can: the environment's "
                f"own keys, such as env.sticky_actions, and {', '.join(evals)}."
            )
    if overrides.get("eval.episodes") == 0:
        raise InputError("eval.episodes=0: should be 1 or more.")
    processes = usable_cores() if saved.env.processes == "auto" else saved.env.processes
    defaults = {
        "seed": saved.seed + 1,  # the run's own would repeat its final evaluation
        "eval.episodes": saved.eval.episodes or _DEFAULT_EPISODES,
        "env.processes": min(processes, usable_cores()),  # it may come from a larger machine
    }
    values: dict[str, Any] = flatten(saved.model_dump()) | defaults
    for key, value in overrides.items():
        if (open_key := ".".join(key.split(".")[:2])) in OPEN_KEYS:
            inner = {key.removeprefix(f"{open_key}."): value} if key != open_key else value
            key, value = open_key, values[open_key] | inner if isinstance(inner, dict) else inner
        values[key] = value
    return unflatten(values)
