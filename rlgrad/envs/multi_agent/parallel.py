"""PettingZoo's `ParallelEnv`, whose agents share one policy and have a column each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlgrad.config.types import State
from rlgrad.envs.conversion import as_typed
from rlgrad.envs.host.arrays import StepArrays
from rlgrad.envs.host.instance import Instance, Restored
from rlgrad.envs.host.replay import replay
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.spec import Viewer
from rlgrad.envs.validation import info_numbers, one_number
from rlgrad.errors import EnvFaultError, NotRestorableError


class AutoresetGame(Instance):
    """A game with a column for each agent.

    An agent's step lasts from its action until it acts again, or until the game ends. So its
    reward is all that it was paid meanwhile, and only the game's end ends its return. While an
    agent is absent, its column is `pending`.

    Each episode has its own seed, so that its actions alone can restore it.
    """

    rng: IsolatedRNG

    def __init__(
        self,
        env: Any,
        seed: int,
        arrays: StepArrays,
        column: int,
        viewers: Sequence[Viewer],
        reset_options: Callable[[], dict[str, Any]],
    ) -> None:
        super().__init__(env, arrays, viewers)
        self.rng = IsolatedRNG(seed)
        self._seed = seed
        self._episode = 0
        self._reset_options = reset_options
        self._columns = {name: column + index for index, name in enumerate(env.possible_agents)}
        self._all_columns = slice(column, column + len(self._columns))
        with self.rng:
            self._begin_seeded(seed % 2**31)

    def _begin(self, number: int | None) -> None:
        self._episode = self._episode + 1 if number is None else number
        self._given_seed: int | None = None
        self.rng.begin_episode(self._episode)
        sequence = np.random.SeedSequence([self._seed, self._episode])
        self._reset(int(sequence.generate_state(1)[0] >> 1))

    def _begin_seeded(self, seed: int) -> None:
        self._given_seed = seed
        self.rng.begin_seeded_episode(seed)
        self._reset(seed)

    def _reset(self, seed: int) -> None:
        self._moves: list[list[Any]] = []
        self._total = 0.0
        self._unlearned = dict.fromkeys(self._columns, 0.0)  # paid, but in no valid step yet
        self._cut: set[Any] = set()  # the agents whose last step ran into a time limit
        self._arrays.pending[self._all_columns] = False
        options = self._reset_options()
        arguments = {"options": options} if options else {}
        obs, infos = self.env.reset(seed=seed, **arguments)
        if not self.env.agents:
            raise EnvFaultError("it has no agents after reset()")
        self._observe(obs, infos, self.env.agents)

    def step(self, actions: list[Any], plain_actions: list[Any]) -> None:
        """Play the actions of the agents that are present."""
        columns = [self._columns[name] for name in self._present]
        self._play([actions[c] for c in columns], [plain_actions[c] for c in columns])
        for viewer in self._viewers:
            viewer.show(self.env, not self._present)
        if not self._present:
            self._arrays.episode_over[self._all_columns] = True
            self._next_episode()

    def infos(self) -> list[dict[str, Any]]:
        """Return each agent's latest `info`, which may be empty while it is absent."""
        return [dict(self._infos.get(name) or {}) for name in self._columns]

    def _play(self, actions: list[Any], move: list[Any]) -> None:
        arrays = self._arrays
        self._moves.append(move)
        by_agent = dict(zip(self._present, actions, strict=True))
        obs, rewards, terminated, truncated, infos = self.env.step(by_agent)
        is_capped = len(self._moves) == self._max_episode_steps
        for name, reward in (dict.fromkeys(self._present, 0.0) | dict(rewards)).items():
            reward = one_number(reward, "reward")
            if reward or name in self._present:
                arrays.stats[self._column_of(name), 0] = reward
                self._unlearned[name] += reward
                self._total += reward
        log_info = arrays.layout.options.log_info
        for name in self._present:
            column = self._columns[name]
            arrays.pending[column] = True
            if log_info:
                arrays.stats[column, 1:] = info_numbers(infos.get(name), log_info)
            self._cut.discard(name)
            if (is_capped or truncated.get(name)) and not terminated.get(name) and name in obs:
                self._cut.add(name)
                arrays.write_obs(column, obs[name], is_final=True)

        staying = [a for a in self.env.agents if not (terminated.get(a) or truncated.get(a))]
        self._observe(obs, infos, [] if is_capped else staying)
        for name in self._present or self._columns:
            self._complete_step(name)

    def _complete_step(self, name: Any) -> None:
        arrays = self._arrays
        column = self._columns[name]
        if not arrays.pending[column]:  # it has not acted yet
            return
        arrays.pending[column] = False
        arrays.valid[column] = True
        arrays.reward[column] = self._unlearned[name]
        self._unlearned[name] = 0.0
        if not self._present:
            arrays.truncated[column] = name in self._cut
            arrays.terminated[column] = name not in self._cut
            arrays.return_ends[column] = name not in self._cut

    def _observe(
        self, obs: Mapping[Any, Any], infos: Mapping[Any, Any], present: Iterable[Any]
    ) -> None:
        self._present = list(present)
        self._infos = infos
        for name in self._present:
            column = self._column_of(name)
            if name not in obs:
                raise EnvFaultError(f"its agent {name!r} has no observation")
            self._arrays.write_obs(column, obs[name])
            if self._arrays.layout.choices:
                self._arrays.write_mask(column, obs[name], infos.get(name) or {})

    def _column_of(self, name: Any) -> int:
        if name not in self._columns:
            raise EnvFaultError(f"its agent {name!r} is not in possible_agents")
        return self._columns[name]

    def state_dict(self) -> State:
        """Return how the current game began, and its moves."""
        return {
            "episode": self._episode,
            "seed": self._given_seed,
            "moves": list(self._moves),
            "outcome": self._outcome(),
        }

    def load_state_dict(self, state: State) -> Restored:
        """Replay that game, or else begin the next one."""

        def play(move: list[Any]) -> bool:
            space = self._arrays.layout.action_space
            self._play([as_typed(action, space) for action in move], move)
            return bool(self._present)

        self._episode = state["episode"]
        if state.get("seed") is None:
            self._begin(self._episode)
        else:
            self._begin_seeded(state["seed"])
        try:
            replay(state["moves"], play, state["outcome"], self._outcome, self.rng)
        except NotRestorableError:
            self._begin(None)
            return Restored(goes_on=False)
        return Restored(goes_on=True)

    def _outcome(self) -> State:
        seen = self._arrays.obs_checksum([self._columns[name] for name in self._present])
        return {"moves": len(self._moves), "score": self._total, "obs": seen}
