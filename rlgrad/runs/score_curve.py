"""A run's score at evenly spaced steps, for the first charts and columns in TensorBoard.

A poor run ends many more episodes than a good one. With a point for each episode, TensorBoard
takes the good runs for outliers, and cuts them off the chart.
"""

from collections import deque
from collections.abc import Iterator
from statistics import fmean

from rlgrad.config.types import Metrics, Row, Settings
from rlgrad.runs.names import environment_name

# TensorBoard sorts tags with capitals first, so these precede every logged metric. A slash sorts
# before a space among the charts, and after it among the columns of HParams. So the charts open on
# each environment's score, and HParams on the five columns that all environments share.
_CHART = "Score/{}"
_FINAL = "Score (all)/1 eval"
_LATEST = "Score (all)/2 latest"
_MEAN = "Score (all)/3 mean"
_BEST = "Score (all)/4 best"
_STEPS = "Score (all)/5 steps"
_FEWEST_EPISODES = 10  # more would lag far behind a short run
_FEWEST_POINTS = 100
_MOST_POINTS = 1000  # TensorBoard keeps no more
_USUAL_SPACING = 10_000  # steps, since many runs stop long before their budget ends


class ScoreCurve:
    """Turns the rows of a run into points, each the mean of the latest episodes.

    Those are all since the point before, and at least ten of them once there are as many.
    """

    def __init__(self, settings: Settings) -> None:
        self._chart = _CHART.format(environment_name(settings).replace("/", " "))
        budget = settings.get("train.total_steps")
        if not isinstance(budget, int):  # a reference to a variable
            budget = _FEWEST_POINTS * _USUAL_SPACING
        spacing = min(budget // _FEWEST_POINTS, _USUAL_SPACING)
        self._spacing = max(spacing, budget // _MOST_POINTS, 1)
        self._next_step = self._spacing
        # Of episodes that begin together the shortest end first, and alone they would mislead.
        parallel = settings.get("env.num_envs")
        self._first_episodes = min(parallel, _FEWEST_EPISODES) if isinstance(parallel, int) else 1
        self._latest = deque[float](maxlen=_FEWEST_EPISODES)
        self._new: list[float] = []
        self._score: float | None = None
        self._points: list[float] = []

    def add(self, step: int, row: Row) -> list[tuple[int, Metrics]]:
        """Take the next row, and return the step and the values of each point that it completes."""
        is_episode = "episode/return" in row
        # Further episodes may end at an episode's step, but none follows a row of another kind.
        points = list(self._points_up_to(step - is_episode))
        if is_episode:
            self._latest.append(row["episode/return"])
            self._new.append(row["episode/return"])
        if "eval/mean" in row:
            points.append((step, {_FINAL: row["eval/mean"]}))
        return points

    def level(self, end: int, score: float) -> list[tuple[int, Metrics]]:
        """Return the points of a fixed policy, whose score is the same at every step."""
        values = dict.fromkeys((self._chart, _LATEST, _MEAN, _BEST), score) | {_STEPS: 0.0}
        return [(step, values) for step in range(self._spacing, end + 1, self._spacing)]

    def _points_up_to(self, last_step: int) -> Iterator[tuple[int, Metrics]]:
        while self._next_step <= last_step:
            step = self._next_step
            self._next_step += self._spacing
            if self._new and len(self._latest) >= self._first_episodes:
                self._score = fmean(
                    self._new if len(self._new) > _FEWEST_EPISODES else self._latest
                )
                self._new.clear()
            if self._score is not None:
                self._points.append(self._score)
                summary = {_MEAN: fmean(self._points), _BEST: max(self._points), _STEPS: step}
                yield step, {self._chart: self._score, _LATEST: self._score, **summary}
