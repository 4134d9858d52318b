"""PettingZoo's `ParallelEnv`, whose agents share one policy and have a column each."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlgrad.envs.base import Step, faults_named
from rlgrad.envs.factory import EnvFactory, shared_spaces
from rlgrad.envs.host.autoreset import RecordLayout, Records
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.host.subproc import HostEnvs
from rlgrad.envs.host.validation import close_safely, info_numbers, one_number
from rlgrad.envs.host.wrappers import call_member
from rlgrad.envs.masks import find_mask
from rlgrad.envs.spaces import as_plain, as_typed, checksum, observed_array
from rlgrad.envs.spec import StepOptions, Viewer
from rlgrad.errors import EnvFaultError


class ParallelEnvs(HostEnvs):
    """An agent's step lasts from its action until it acts again, or until the game ends.

    So its reward is all that it was paid meanwhile, and only the game's end ends its return.
    While an agent is absent, its column is `pending`.
    """

    def __init__(
        self,
        first: Any,
        make_env: EnvFactory,
        seeds: Sequence[int],
        options: StepOptions,
        viewers: Sequence[Viewer],
    ) -> None:
        self.agent_names = list(first.possible_agents)
        self.make_env = make_env
        spaces = shared_spaces(first, make_env.name)
        super().__init__(first, make_env.name, spaces, len(seeds), options)
        layout = RecordLayout(spaces, options)
        records = np.zeros(self.num_columns, layout.dtype)
        records["mask"] = True
        self._use_records(layout, records)
        self.pending = torch.from_numpy(records["pending"])
        self._games: list[_Game] = []
        with ExitStack() as cleanup, faults_named(self.name):
            for viewer in viewers:
                cleanup.callback(viewer.close)
            for block, seed in zip(np.split(records, len(seeds)), seeds, strict=True):
                with IsolatedRNG(seed):
                    env = make_env() if self._games else first
                cleanup.callback(close_safely, env)
                own_viewers = () if self._games else viewers
                self._games.append(_Game(self, env, seed, layout, block, own_viewers))
            self._check_finite()
            self._cleanup = cleanup.pop_all()
        self.spaces = replace(spaces, has_masks=bool(records["has_mask"].any()))

    def _step(self, actions: Tensor, active: Tensor | None) -> Step:
        self._begin_step(actions)
        for index, game in enumerate(self._games):
            if active is None or active[index]:
                with game.rng:
                    game.step()
        return self._outcome

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        answers = []
        for game in self._games:
            with game.rng:
                answers.append(call_member(game.env, name, args, kwargs))
        return answers

    def state_dict(self) -> list[dict[str, Any]]:
        return [game.state_dict() for game in self._games]

    def _restore(self, states: list[dict[str, Any]]) -> list[int]:
        restored = []
        for game, state in zip(self._games, states, strict=True):
            with game.rng:
                restored.append(game.load_state_dict(state))
        return np.flatnonzero(~np.repeat(restored, len(self.agent_names))).tolist()

    def close(self) -> None:
        self._games = []
        self._cleanup.close()


class _Game:
    """One environment. Each episode has its own seed, so that its actions alone can restore it."""

    def __init__(
        self,
        envs: ParallelEnvs,
        env: Any,
        seed: int,
        layout: RecordLayout,
        block: Records,
        viewers: Sequence[Viewer],
    ) -> None:
        self.env = env
        self.rng = IsolatedRNG(seed)
        self._envs = envs
        self._seed = seed
        self._layout = layout
        self._block = block
        self._records = dict(zip(envs.agent_names, block, strict=True))
        self._viewers = viewers
        with self.rng:
            self._begin(0)

    def _begin(self, episode: int) -> None:
        self._episode = episode
        self._moves: list[list[Any]] = []
        self._total = 0.0
        self._unlearned = dict.fromkeys(self._records, 0.0)  # paid, but in no valid step yet
        self._cut: set[Any] = set()  # the agents whose last step ran into a time limit
        self._block["pending"] = False
        self.rng.begin_episode(episode)
        seed = int(np.random.SeedSequence([self._seed, episode]).generate_state(1)[0] >> 1)
        options = self._envs.make_env.fresh_reset_options()
        obs, infos = self.env.reset(seed=seed, **{"options": options} if options else {})
        if not self.env.agents:
            raise EnvFaultError("it has no agents after reset()")
        self._observe(obs, infos, self.env.agents)

    def step(self) -> None:
        self._play({name: self._layout.action(self._records[name]) for name in self._present})
        for viewer in self._viewers:
            viewer.show(self.env, not self._present)
        if not self._present:
            self._block["episode_over"] = True
            self._begin(self._episode + 1)

    def _play(self, actions: dict[Any, Any]) -> None:
        self._moves.append([as_plain(actions[name]) for name in self._present])
        obs, rewards, terminated, truncated, infos = self.env.step(actions)
        is_capped = len(self._moves) == self._envs.options.max_episode_steps
        for name, reward in (dict.fromkeys(self._present, 0.0) | dict(rewards)).items():
            reward = one_number(reward, "reward")
            if reward or name in self._present:
                self._record_of(name)["stats"][0] = reward
                self._unlearned[name] += reward
                self._total += reward
        for name in self._present:
            record = self._records[name]
            record["pending"] = True
            record["stats"][1:] = info_numbers(infos.get(name), self._envs.options.log_info)
            self._cut.discard(name)
            if (is_capped or truncated.get(name)) and not terminated.get(name) and name in obs:
                self._cut.add(name)
                self._layout.write_obs(record, self._arrays(obs[name]), is_final=True)

        staying = [a for a in self.env.agents if not (terminated.get(a) or truncated.get(a))]
        self._observe(obs, infos, [] if is_capped else staying)
        for name in self._present or self._records:
            self._complete_step(name)

    def _complete_step(self, name: Any) -> None:
        record = self._records[name]
        if not record["pending"]:  # it has not acted yet
            return
        record["pending"] = False
        record["valid"] = True
        record["reward"] = self._unlearned[name]
        self._unlearned[name] = 0.0
        if not self._present:
            record["truncated"] = name in self._cut
            record["terminated"] = record["return_ends"] = name not in self._cut

    def _observe(
        self, obs: Mapping[Any, Any], infos: Mapping[Any, Any], present: Iterable[Any]
    ) -> None:
        self._present = list(present)
        for name in self._present:
            record = self._record_of(name)
            if name not in obs:
                raise EnvFaultError(f"its agent {name!r} has no observation")
            self._layout.write_obs(record, self._arrays(obs[name]))
            if self._layout.choices:
                self._layout.write_mask(record, find_mask(obs[name], infos.get(name) or {}))

    def _record_of(self, name: Any) -> Any:
        if name not in self._records:
            raise EnvFaultError(f"its agent {name!r} is not in possible_agents")
        return self._records[name]

    def _arrays(self, obs: Any) -> list[Any]:
        return [observed_array(obs, part) for part in self._layout.parts]

    def state_dict(self) -> dict[str, Any]:
        return {"episode": self._episode, "moves": list(self._moves), "outcome": self._outcome()}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """False if the episode had to restart instead."""
        self._begin(state["episode"])
        for move in state["moves"]:
            if len(move) != len(self._present):
                break
            self.rng.begin_step()
            actions = [as_typed(action, self._envs.spaces.action_space) for action in move]
            self._play(dict(zip(self._present, actions, strict=True)))
        if state["outcome"].items() <= self._outcome().items():
            return True
        self._begin(state["episode"] + 1)
        return False

    def _outcome(self) -> dict[str, Any]:
        fields = self._layout.obs_fields
        seen = checksum([self._records[name][field] for name in self._present for field in fields])
        return {"moves": len(self._moves), "score": self._total, "obs": seen}
