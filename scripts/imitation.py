"""How well a rule is copied, and what training then does to the copy.

    python scripts/imitation.py --seeds 0 1 2 3 4

Every score is on the same episodes. A share is of the rule's gain over random play.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import rlgrad
from rlgrad.training.evaluation import evaluate

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import battery


def balance(obs: np.ndarray) -> int:
    return int(obs @ [0.05, 0.3, 3, 1] > 0)


def swing_up(obs: np.ndarray) -> float:
    """It pumps energy in until the pendulum is nearly upright, and then holds it there."""
    cos, sin, rate = obs
    if cos > 0.85:
        return -10 * np.arctan2(sin, cos) - 2 * rate
    energy = rate**2 / 2 + 15 * (cos - 1)
    return -0.5 * energy * rate if abs(rate) > 0.05 else 2


def curve(every: int, *settings: str) -> dict[int, float]:
    """The score after the first update beyond each multiple of `every`, and at the end."""
    config = rlgrad.make_config(*settings, "eval.seed=0", "log.quiet=true", "log.every_steps=1")
    scores: dict[int, float] = {}

    def score(row: dict[str, Any], run: Any) -> None:
        if "time/seconds" in row and run.steps // every > max(scores, default=0) // every:
            scores[run.steps] = evaluate(run.agent._agent, config).mean

    with tempfile.TemporaryDirectory() as folder:
        summary = rlgrad.train(config, folder, [score])
    return scores | {summary["steps"]: summary["eval"]["mean"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    seeds = parser.parse_args().seeds

    for env, rule in (("CartPole-v1", "balance"), ("Pendulum-v1", "swing_up")):
        task = (f"env={env}", "eval.episodes=16", "train.total_steps=30k")
        theirs, random = (curve(1, *task, f"policy={p}")[0] for p in (f"__main__.{rule}", "random"))
        print(f"{env}: the rule scores {theirs:.1f}, and random play {random:.1f}")
        for seed in seeds:
            scores = curve(5000, *task, f"imitate.policy=__main__.{rule}", f"seed={seed}")
            copy, *later = (score for step, score in scores.items() if step >= 10_000)
            share = (min(later) - random) / (theirs - random)
            print(
                f"  seed {seed}: the copy {copy:.1f}, then at least {min(later):.1f} "
                f"(a share of {share:.2f}), and at the end {later[-1]:.1f}",
                flush=True,
            )

    with tempfile.TemporaryDirectory() as folder:
        battery.write_prices(prices := Path(folder, "prices.csv"))
        task = ("env=gym", "env._target_=battery.Battery", f"env.kwargs.file={prices}")
        task += ("env.kwargs.days=[0,150]", "eval.env.kwargs.days=[150,200]", "eval.greedy=true")
        task += ("eval.episodes=48", "train.total_steps=20k")
        theirs = curve(1, *task, "policy=battery.rule")[0]
        print(f"The battery: the rule scores {theirs:.1f}")
        copying = ("imitate.policy=battery.rule", "imitate.steps=2k", "imitate.entropy_weight=0.4")
        for name, settings in (("from scratch", ()), ("from the rule", copying)):
            curves = [curve(1000, *task, *settings, f"seed={seed}") for seed in seeds]
            passed = [next((s for s in each if each[s] > theirs), None) for each in curves]
            print(f"  PPO {name} passes it at the steps {passed}", flush=True)


if __name__ == "__main__":
    main()
