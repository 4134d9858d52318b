"""What the person at the terminal sees."""

import os
import shlex
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from rlgrad.scores import ScoredEpisode

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """A bar on a terminal, and a plain line now and then anywhere else."""

    def __init__(self) -> None:
        self._next_line = time.monotonic()
        self._bar = tqdm(
            total=1,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            file=sys.stdout,
            disable=not sys.stdout.isatty(),
            dynamic_ncols=True,
            miniters=0,
        )

    def show(self, done: float, steps: int, seconds: float, score: float | None) -> None:
        """`done` is the share of the budget that is spent."""
        text = (
            f"{steps:,} steps  score {'-' if score is None else f'{score:.1f}'}  "
            f"{steps / seconds:,.0f} steps/s  {_clock(seconds * (1 - done) / done)} left"
        )
        if not self._bar.disable:
            self._bar.set_description_str(text, refresh=False)
            self._bar.update(max(0, done - self._bar.n))
        elif time.monotonic() >= self._next_line or done == 1:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            say(f"{done:4.0%}  {text}")

    def report(self, episodes: Iterable[ScoredEpisode], every: int | None) -> None:
        for episode in episodes:
            if every and episode.number % every == 0:
                self._bar.clear()
                say(
                    f"Episode {episode.number:,}: score {episode.score:g}, "
                    f"running score {episode.running_score:.1f}"
                )

    def close(self) -> None:
        self._bar.close()


def say(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # Ctrl-C ends a `| tee` too, and the run must still be saved
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def describe_result(summary: Mapping[str, Any], folder: Path, max_episode_steps: int) -> str:
    lines = [
        f"{summary['status'].capitalize()} after {summary['steps']:,} steps and "
        f"{summary['episodes']:,} episodes in {_clock(summary['seconds'])} "
        f"({summary['steps_per_second']:,.0f} steps/s)."
    ]
    if solved := summary["solved"]:
        lines.append(
            f"Solved:      at {solved['steps']:,} steps, after {_clock(solved['seconds'])}"
        )
    if result := summary["eval"]:
        lines.append(
            f"Evaluation:  mean {result['mean']:.1f}, standard deviation {result['std']:.1f}, "
            f"over {result['episodes']} fresh episodes"
        )
        if result["capped"]:
            lines.append(
                f"             {result['capped']} of them stopped at the cap, "
                f"eval.max_episode_steps={max_episode_steps}"
            )
    lines.append(f"Run folder:  {folder}")
    logdir = "runs" if folder.parts[:1] == ("runs",) else str(folder)
    lines.append(f"Curves:      tensorboard --logdir {shlex.quote(logdir)}")
    return "\n".join(lines)


def _clock(seconds: float) -> str:
    return tqdm.format_interval(seconds)
