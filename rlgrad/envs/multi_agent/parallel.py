"""PettingZoo's `ParallelEnv`, whose agents share one policy and have a column each."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlgrad.config.types import State
from rlgrad.envs.conversion import as_plain, as_typed, checksum
from rlgrad.envs.host.autoreset import RecordLayout, Records
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.host.wrappers import call_member
from rlgrad.envs.spec import Viewer
from rlgrad.envs.validation import close_safely, info_numbers, one_number
from rlgrad.errors import EnvFaultError


class AutoresetGame:
    """As `AutoresetEnv`, for a game with a record for each agent.

    An agent's step lasts from its action until it acts again, or until the game ends. So its
    reward is all that it was paid meanwhile, and only the game's end ends its return. While an
    agent is absent, its column is `pending`.

    Each episode has its own seed, so that its actions alone can restore it.
    """

    def __init__(
        self,
        env: Any,
        seed: int,
        block: Records,
        layout: RecordLayout,
        viewers: Sequence[Viewer],
        reset_options: Callable[[], dict[str, Any]],
    ) -> None:
        self.env = env
        self.rng = IsolatedRNG(seed)
        self._seed = seed
        self._next_episodes: list[int] = []
        self._block = block
        self._layout = layout
        self._viewers = viewers
        self._reset_options = reset_options
        self._records = dict(zip(env.possible_agents, block, strict=True))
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
        options = self._reset_options()
        obs, infos = self.env.reset(seed=seed, **{"options": options} if options else {})
        if not self.env.agents:
            raise EnvFaultError("it has no agents after reset()")
        self._observe(obs, infos, self.env.agents)

    def step(self) -> None:
        if not self._block["active"][0]:
            return
        self._play({name: self._layout.action(self._records[name]) for name in self._present})
        for viewer in self._viewers:
            viewer.show(self.env, not self._present)
        if not self._present:
            self._block["episode_over"] = True
            self._begin(self._next_episodes.pop(0) if self._next_episodes else self._episode + 1)

    def restart(self, seeds: list[int]) -> None:
        first, *self._next_episodes = seeds or [0]
        self._begin(first)

    def _play(self, actions: dict[Any, Any]) -> None:
        self._moves.append([as_plain(actions[name]) for name in self._present])
        obs, rewards, terminated, truncated, infos = self.env.step(actions)
        is_capped = len(self._moves) == self._layout.options.max_episode_steps
        for name, reward in (dict.fromkeys(self._present, 0.0) | dict(rewards)).items():
            reward = one_number(reward, "reward")
            if reward or name in self._present:
                self._record_of(name)["stats"][0] = reward
                self._unlearned[name] += reward
                self._total += reward
        for name in self._present:
            record = self._records[name]
            record["pending"] = True
            record["stats"][1:] = info_numbers(infos.get(name), self._layout.options.log_info)
            self._cut.discard(name)
            if (is_capped or truncated.get(name)) and not terminated.get(name) and name in obs:
                self._cut.add(name)
                self._layout.write_obs(record, obs[name], is_final=True)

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
            self._layout.write_obs(record, obs[name])
            if self._layout.choices:
                self._layout.write_mask(record, obs[name], infos.get(name) or {})

    def _record_of(self, name: Any) -> Any:
        if name not in self._records:
            raise EnvFaultError(f"its agent {name!r} is not in possible_agents")
        return self._records[name]

    def call(self, request: bytes) -> Any:
        return call_member(self.env, *pickle.loads(request))

    def close(self) -> None:
        close_safely(self.env)

    def state_dict(self) -> State:
        return {"episode": self._episode, "moves": list(self._moves), "outcome": self._outcome()}

    def load_state_dict(self, state: State) -> bool:
        """False if the episode had to restart instead."""
        self._begin(state["episode"])
        for move in state["moves"]:
            if len(move) != len(self._present):
                break
            self.rng.begin_step()
            actions = [as_typed(action, self._layout.action_space) for action in move]
            self._play(dict(zip(self._present, actions, strict=True)))
        if state["outcome"].items() <= self._outcome().items():
            return True
        self._begin(state["episode"] + 1)
        return False

    def _outcome(self) -> State:
        fields = self._layout.obs_fields
        seen = checksum([self._records[name][field] for name in self._present for field in fields])
        return {"moves": len(self._moves), "score": self._total, "obs": seen}
