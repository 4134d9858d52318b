"""A whole rollout as one CUDA graph, with the simulator inside."""

from collections.abc import Callable
from functools import partial

from rlgrad.envs.base import Envs
from rlgrad.replay.carried import CarriedTensors
from rlgrad.replay.replayer import Replayer


class RecordedRollout:
    """Replays `play(rows)`, which fills the first rows of a storage that stays in place."""

    def __init__(self, envs: Envs, replayer: Replayer, play: Callable[[int], None]) -> None:
        self._envs = envs
        self._replayer = replayer
        self._play = play
        self._carried: CarriedTensors | None = None
        # Comparing a whole rollout's operators in each update would cost more than the graph saves.
        self._replayed = replayer.wrap(
            "the whole rollout",
            self._play_and_carry,
            owners=[envs],
            is_foreign=True,
            watched=[envs.first_env],
            is_periodic=False,
        )
        if not envs.is_recordable:
            self._replayed.rule_out("the simulator does not declare is_recordable = True")
        elif replayer.has_foreign_network and replayer.verifies:
            self._replayed.rule_out("a network of your own is checked step by step")

    @property
    def is_plain(self) -> bool:
        """Whether the caller should take the steps one by one."""
        return self._replayed.is_plain

    def __call__(self, rows: int, capacity: int) -> None:
        """Play this many steps. A storage of another capacity has moved, and gets a new graph."""
        with self._envs.isolated():
            if self._carried is not None and self._carried.come_home():
                self._replayed(rows, capacity)
                return
            with self._replayer.busy():
                if self._carried is None:
                    self._carried = CarriedTensors([self._envs])
                    self._carried.discover(partial(self._play, rows))
                else:  # after a reset, some of the simulator's values have another form
                    self._play(rows)

    def _play_and_carry(self, rows: int, capacity: int) -> None:
        assert self._carried is not None
        self._play(rows)
        self._carried.come_home()
