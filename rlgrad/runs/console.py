"""What the person at the terminal sees."""

import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from tqdm import tqdm

from rlgrad.config.schema import Config
from rlgrad.config.types import Row, Summary
from rlgrad.errors import for_command_or_python
from rlgrad.system.text import (
    as_overrides,
    for_shell,
    is_quiet,
    number,
    say,
    score_text,
    span,
    warn,
)

_SECONDS_BETWEEN_LINES = 10
_clock = tqdm.format_interval


class Progress:
    """A bar on a terminal, and a plain line now and then anywhere else."""

    def __init__(self) -> None:
        self._next_line = time.monotonic()
        self._done = 0.0
        self._tested = ""
        self._bar = tqdm(
            total=1,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            file=sys.stdout,
            disable=is_quiet() or not sys.stdout.isatty(),
            dynamic_ncols=True,
            miniters=0,
        )

    def show(
        self, done: float, steps: int, seconds: float, score: float | None, goal: str | None
    ) -> None:
        """Show that share of the run as done, with the time left or the `goal` that ends it."""
        done = self._done = max(done, self._done)  # a share that follows the score can fall
        left = f"{_clock(seconds * (1 - done) / done)} left"
        text = (
            f"{steps:,} steps  score {'-' if score is None else score_text(score)}  "
            f"{self._tested}{steps / seconds:,.0f} steps/s  {goal or left}"
        )
        if not self._bar.disable:
            self._bar.set_description_str(text, refresh=False)
            self._bar.update(done - self._bar.n)
        elif time.monotonic() >= self._next_line or done == 1:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            say(f"{done:4.0%}  {text}")

    def tested(self, scores: Sequence[float], is_bound: bool) -> None:
        """Show the finished agent's latest score, or the most that it could have been."""
        self._tested = (
            f"finished agent {'at most ' if is_bound else ''}{score_text(fmean(scores))}  "
        )

    def report(self, episodes: Iterable[Any], every: int | None) -> None:
        """Print a line for every so many episodes."""
        for episode in episodes:
            if every and episode.number % every == 0:
                self.say(
                    f"Episode {episode.number:,}: score {episode.score:g}, "
                    f"running score {score_text(episode.running_score)}"
                )

    def say(self, text: str) -> None:
        """Print a line above the bar."""
        self._bar.clear()
        say(text)

    def tell(self, findings: Iterable[Row]) -> None:
        """Print these findings."""
        for finding in findings:
            self.say(describe_finding(finding))
            warn_if_quiet([finding])

    def close(self) -> None:
        """Leave the bar as it stands."""
        self._bar.close()


def resume_command(folder: Path, *overrides: str) -> str:
    """Return what to type in order to go on with a run."""
    return for_command_or_python(
        " ".join([f"rlgrad-train resume={for_shell(folder)}", *overrides]),
        f"rlgrad.resume({', '.join(map(repr, (str(folder), *overrides)))})",
    )


def describe_start(config: Config, target: float | None, steps: int, folder: Path) -> str:
    """Return a run's first line: its budget, its end, its device and its folder."""
    if config.policy:
        return f"Scoring policy={config.policy} with no training, into {folder}"
    train = config.train
    budget = f"{train.total_steps:,} steps"
    if train.total_episodes:
        budget = f"{train.total_episodes:,} episodes or {budget}"
    end = "the whole budget"
    if train.stop_when_solved and target is not None:
        kind = (
            "training episodes average"
            if train.stop_when_solved is True
            else "fresh episodes confirm"
        )
        budget = f"at most {budget}"
        end = f"until {train.stop_window} {kind} a score of {target:g}"
    if train.stop_patience:
        end += f", unless {train.stop_patience:,} steps bring no better score"
    opening = f"Resuming at step {steps:,} of a run of" if steps else "Training for"
    return (
        f"{opening} {budget} ({end}) on {config.device.name} ({config.device.precision}), "
        f"seed {config.seed}, into {folder}"
    )


def describe_goal(config: Config, target: float | None) -> str | None:
    """Return what a run that stops at this target is waiting for."""
    if target is None:
        return None
    if config.train.stop_when_solved == "confirmed":
        return f"until the finished agent scores {target:g}"
    return f"until training scores {target:g}"


def describe_confirmation(scores: Sequence[float], steps: int) -> str:
    """Return the line for a test that the agent has passed."""
    return (
        f"Confirmed at {steps:,} steps: mean {score_text(fmean(scores))}, "
        f"worst {min(scores):g}, over {fresh_episodes(len(scores))}"
    )


def fresh_episodes(count: int) -> str:
    """Return such a phrase as '20 fresh episodes'."""
    return f"{count} fresh episode{'s' * (count > 1)}"


def describe_evaluation(result: Summary, max_episode_steps: int, has_agent: bool) -> str:
    """Return the lines for an evaluation, which say how the agent acted if there is one."""
    text = (
        f"Evaluation:  mean {score_text(result['mean'])}, standard deviation "
        f"{score_text(result['std'])}, over {fresh_episodes(result['episodes'])}"
    )
    if has_agent:
        text += f", with {'greedy' if result['greedy'] else 'drawn'} actions"
    if result["capped"]:
        text += (
            f"\n             {result['capped']} of them stopped at the cap, "
            f"eval.max_episode_steps={max_episode_steps}"
        )
    if info := result.get("info"):
        text += f"\nInfo:        {', '.join(f'{key} {value:.4g}' for key, value in info.items())}"
    for key, limit in result.get("constraints", {}).items():
        interval = f" (95% interval {span(*limit['ci'])})" if limit["ci"] else ""
        text += (
            f"\nLimit:       {key} is {number(limit['mean'])}{interval}, so its limit of "
            f"{limit['limit']:g} is {'met' if limit['met'] else 'NOT met'}"
        )
    return text


def describe_finding(finding: Row) -> str:
    """Return a finding as a labelled paragraph."""
    label = f"{finding['level'].capitalize()}:"
    text = f"{label:<13}{finding['message']} [{finding['code']}]"
    if not sys.stdout.isatty():
        return text
    width = shutil.get_terminal_size().columns - 1
    whole_words: Any = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(text, width, subsequent_indent=" " * 13, **whole_words)


def warn_if_quiet(findings: Iterable[Row]) -> None:
    """Print the warnings among these findings, which a quiet run would otherwise hide."""
    for finding in findings:
        if is_quiet() and finding["level"] == "warning":
            warn(f"{finding['message']} [{finding['code']}]")


def describe_result(summary: Summary, folder: Path, max_episode_steps: int) -> str:
    """Return a run's last lines."""
    lines = [
        f"{summary['status'].capitalize()} after {summary['steps']:,} steps and "
        f"{summary['episodes']:,} episodes in {_clock(summary['seconds'])} "
        f"({summary['steps_per_second']:,.0f} steps/s)."
    ]
    if not summary["steps"] and summary["eval"]:  # a fixed policy's
        lines = []
    if reason := summary.get("gave_up"):
        lines.append(f"Ended early: {reason}")
    if solved := summary["solved"]:
        lines.append(
            f"Solved:      at {solved['steps']:,} steps, after {_clock(solved['seconds'])}"
        )
    if result := summary["eval"]:
        lines.append(describe_evaluation(result, max_episode_steps, summary["steps"] > 0))
        if changes := summary.get("eval_env"):
            lines.append(f"             in its own environment, with {as_overrides(changes)}")
    if random := summary.get("eval_random"):
        lines.append(f"Random play: mean {score_text(random['mean'])}")
    if (best := summary.get("eval_best")) and best["is_better"]:
        command = f"rlgrad-eval {for_shell(folder)} --checkpoint best"
        mean = score_text(best["mean"])
        lines.append(f"best.pt:     mean {mean} on the same episodes. Use best.pt: {command}")
    lines += map(describe_finding, summary.get("findings", ()))
    lines.append(f"Run folder:  {folder}")
    logdir = "runs" if folder.parts[:1] == ("runs",) else str(folder)
    lines.append(f"Curves:      tensorboard --logdir {for_shell(logdir)}")
    if summary["status"] == "interrupted":
        lines.append(f"Resume:      {resume_command(folder)}")
    return "\n".join(lines)
