"""A trained agent's score, with how sure it is."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlgrad.envs.slot import Viewer
from rlgrad.evaluation import evaluate
from rlgrad.functional.intervals import mean_interval
from rlgrad.runs.console import describe_evaluation
from rlgrad.trained.loading import Trained


def score(trained: Trained, viewers: Sequence[Viewer] = ()) -> dict[str, Any]:
    evaluation = evaluate(trained.agent, trained.config, viewers)
    return {
        **evaluation.summary(),
        "ci": mean_interval(evaluation.returns),
        "checkpoint": str(trained.file),
        "steps": trained.steps,
        "seed": trained.config.seed,
        "greedy": trained.config.eval.greedy,
    }


def describe_score(result: Mapping[str, Any], max_episode_steps: int) -> str:
    worst, best = min(result["returns"]), max(result["returns"])
    if result["ci"] is None:
        interval = "none from one episode"
    elif worst == best:
        interval = "none, since every episode scored the same"
    else:
        interval = "{:.1f} to {:.1f} for the mean, with 95% confidence".format(*result["ci"])
    actions = "greedy" if result["greedy"] else "sampled"
    return (
        f"Agent:       {result['checkpoint']}, from step {result['steps']:,}, "
        f"with {actions} actions and seed {result['seed']}\n"
        f"{describe_evaluation(result, max_episode_steps)}\n"
        f"Interval:    {interval}\n"
        f"Range:       {worst:g} to {best:g}"
    )
