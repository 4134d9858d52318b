"""Copies of a PettingZoo `ParallelEnv`, whose agents share one policy and have a column each."""

import copy
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgrad.envs.base import Envs, Flags, faults_named
from rlgrad.envs.factory import EnvFactory, shared_interface
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.host.validation import close_safely, one_number
from rlgrad.envs.masks import find_mask, flat_mask
from rlgrad.envs.spaces import as_plain, as_typed, choice_counts, to_env_action
from rlgrad.envs.steps import StepOptions, Steps, Viewer, step_dtype
from rlgrad.envs.tally import Tally
from rlgrad.errors import EnvFaultError


class ParallelEnvs(Envs):
    """Each agent's step counts as one. An episode is a whole game, and scores the agents' mean."""

    def __init__(
        self,
        first: Any,
        make_env: EnvFactory,
        seeds: Sequence[int],
        options: StepOptions,
        viewers: Sequence[Viewer],
    ) -> None:
        self.names, self.players = list(first.possible_agents), len(first.possible_agents)
        super().__init__(first, shared_interface(first, make_env.name), len(seeds), options)
        self.info_keys += [f"return/{name}" for name in self.names]
        self.steps = np.zeros(self.num_envs, step_dtype(self.interface, options))
        self.steps["mask"], self.make_env = True, make_env
        self._games: list[_Game] = []
        with ExitStack() as cleanup, faults_named(make_env, None):
            for viewer in viewers:
                cleanup.callback(viewer.close)
            for records, seed in zip(np.split(self.steps, self.copies), seeds, strict=True):
                with IsolatedRNG(seed):
                    env = make_env() if self._games else first
                cleanup.callback(close_safely, env)
                self._games.append(_Game(self, env, seed, records, () if self._games else viewers))
            self._check_finite()
            self._cleanup = cleanup.pop_all()
        self.interface = replace(self.interface, has_masks=bool(self.steps["has_mask"].any()))

    def step(self, actions: NDArray[Any], active: Flags | bool = True) -> Steps:
        steps = self.steps
        steps["action"], steps["reward"] = actions, 0
        steps["active"] = steps["terminated"] = steps["truncated"] = steps["return_ends"] = False
        with faults_named(self.make_env, self.steps_taken):
            for game, is_active in zip(
                self._games, active & np.ones(self.copies, bool), strict=True
            ):
                game.result = None
                if is_active:
                    with game.chance:
                        game.step()
            self._check_finite()
        self.steps_taken += int(np.count_nonzero(steps["active"]))
        return steps

    def finished(self) -> Flags:
        return np.array([game.result is not None for game in self._games])

    def results(self, copies: Flags) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        results = [game.result for game in self._games if game.result]
        scores, lengths, infos = map(np.array, zip(*results, strict=True))
        return scores, lengths, infos

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        answers = []
        for game in self._games:
            member = getattr(game.env if hasattr(game.env, name) else game.env.unwrapped, name)
            with game.chance:
                answers.append(member(*args, **kwargs) if callable(member) else copy.copy(member))
        return answers

    def state_dict(self) -> list[dict[str, Any]]:
        return [game.state_dict() for game in self._games]

    def load_state_dict(self, states: list[dict[str, Any]], steps_taken: int = 0) -> list[int]:
        self.steps_taken = steps_taken
        restarted: list[int] = []
        with faults_named(self.make_env, steps_taken):
            for place, (game, state) in enumerate(zip(self._games, states, strict=True)):
                with game.chance:
                    if not game.load_state_dict(state):
                        restarted += range(place * self.players, (place + 1) * self.players)
        return restarted

    def close(self) -> None:
        self._games = []
        self._cleanup.close()


class _Game:
    """One copy. Each episode has a seed of its own, so that its actions alone can restore it."""

    def __init__(
        self, envs: ParallelEnvs, env: Any, seed: int, records: Steps, viewers: Sequence[Viewer]
    ) -> None:
        self._envs, self.env, self._seed, self._viewers = envs, env, seed, viewers
        self._records, self._block = dict(zip(envs.names, records, strict=True)), records
        self._choices, self.chance = choice_counts(envs.action_space), IsolatedRNG(seed)
        self.result: tuple[float, int, list[float]] | None = None  # of an episode just ended
        with self.chance:
            self._begin(0)

    def _begin(self, episode: int) -> None:
        self._episode, self._tally = episode, Tally(self._envs.options.log_info)
        self._moves: list[list[Any]] = []
        self._returns: dict[Any, float] = {}
        self._block["length"] = 0
        self.chance.begin_episode(episode)
        seed = int(np.random.SeedSequence([self._seed, episode]).generate_state(1)[0] >> 1)
        options = self._envs.make_env.fresh_reset_options()
        obs, infos = self.env.reset(seed=seed, **{"options": options} if options else {})
        if not self.env.agents:
            raise EnvFaultError("it has no agents after reset()")
        self._observe(obs, infos, self.env.agents)

    def step(self) -> None:
        space = self._envs.action_space
        self._play({a: to_env_action(self._records[a]["action"], space) for a in self._present})
        for viewer in self._viewers:
            viewer.show(self.env, not self._present)
        if not self._present:
            each = [self._returns.get(name, math.nan) for name in self._envs.names]
            score, infos = fmean(self._returns.values()), [*self._tally.results(), *each]
            self.result = score, len(self._moves), infos
            self._begin(self._episode + 1)

    def _play(self, actions: dict[Any, Any]) -> None:
        self._moves.append([as_plain(actions[name]) for name in self._present])
        obs, rewards, terminated, truncated, infos = self.env.step(actions)
        is_capped = len(self._moves) == self._envs.options.max_episode_steps
        for name, reward in rewards.items():
            self._returns[name] = self._returns.get(name, 0.0) + one_number(reward, "reward")
        for name in self._present:
            record, has_left = self._records[name], name not in self.env.agents
            is_cut = (is_capped or truncated.get(name)) and not terminated.get(name) and name in obs
            record["active"], record["length"] = True, record["length"] + 1
            record["reward"], record["truncated"] = (
                one_number(rewards.get(name, 0), "reward"),
                is_cut,
            )
            is_over = has_left or is_capped or terminated.get(name)
            record["terminated"] = record["return_ends"] = is_over and not is_cut
            record["info"] = self._tally.add(infos.get(name) or {})
            if is_cut:
                record["final_obs"] = self._envs.packing.pack(obs[name])
        staying = [a for a in self.env.agents if not (terminated.get(a) or truncated.get(a))]
        self._observe(obs, infos, [] if is_capped else staying)

    def _observe(self, obs: Mapping[Any, Any], infos: Mapping[Any, Any], present: Any) -> None:
        self._present = list(present)
        for name in self._present:
            if name not in self._records or name not in obs:
                lack = (
                    "has no observation" if name in self._records else "is not in possible_agents"
                )
                raise EnvFaultError(f"its agent {name!r} {lack}")
            record = self._records[name]
            record["obs"] = self._envs.packing.pack(obs[name])
            self._returns.setdefault(name, 0.0)
            if record["mask"].size:
                mask, space = find_mask(obs[name], infos.get(name) or {}), self._envs.action_space
                record["has_mask"] = mask is not None
                record["mask"] = True if mask is None else flat_mask(mask, self._choices, space)

    def state_dict(self) -> dict[str, Any]:
        return {"episode": self._episode, "moves": list(self._moves), "outcome": self._outcome()}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """False if the episode had to restart instead."""
        self._begin(state["episode"])
        for move in state["moves"]:
            if len(move) != len(self._present):
                break
            self.chance.begin_step()
            actions = [as_typed(action, self._envs.action_space) for action in move]
            self._play(dict(zip(self._present, actions, strict=True)))
        if not (is_restored := self._outcome() == state["outcome"]):
            self._begin(state["episode"] + 1)
        return bool(is_restored)

    def _outcome(self) -> list[Any]:
        seen = [self._records[name]["obs"].tobytes() for name in self._present]
        return [len(self._moves), sum(self._returns.values()), seen]
