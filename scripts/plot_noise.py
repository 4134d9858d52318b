"""Learning curves and gradient noise on CartPole-v0, for six ways to weight an action.

Example: python scripts/plot_noise.py docs/noise.png runs/noise

It trains the runs that the folder lacks, then draws.
"""

import argparse
import contextlib
import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from run_metrics import read_series

import rlgrad

STEPS, BINS = 80_000, 6
# One network, batch size, learning rate and gradient step for all, so only the weight differs.
# Rewards are scaled down so that a value network can catch up with the returns in so few updates.
COMMON = (
    f"env=cartpole preset=none train.total_steps={STEPS} algo.episodes_per_update=16 "
    "env.id=CartPole-v0 env.reward_scale=0.02 "
    "env.num_envs=16 optimizer.lr=5e-3 optimizer.max_grad_norm=null algo.entropy_weight=0 "
    "diagnostics.gradient_noise=true diagnostics.groups=16 log.every_steps=1 eval.episodes=0"
)
PLAIN = "algo=reinforce algo.standardize=false"
ONE_STEP_PPO = "algo=ppo algo.epochs=1 algo.minibatch_size=null algo.standardize_advantages=false"
SETTINGS = {
    "REINFORCE, trajectory return": f"{PLAIN} algo.returns=trajectory",
    "REINFORCE, reward-to-go": PLAIN,
    "REINFORCE, learned baseline": f"{PLAIN} algo.baseline=value",
    "REINFORCE, leave-one-out": f"{PLAIN} algo.baseline=leave_one_out",
    "Gradient scaling, standardised": "algo=gradient_scaling",
    "PPO, GAE, one step": ONE_STEP_PPO,
}


def trained(folder: Path, overrides: str, seed: int) -> Path:
    if not folder.exists():
        config = rlgrad.make_config(*COMMON.split(), *overrides.split(), f"seed={seed}")
        with contextlib.redirect_stdout(io.StringIO()):
            rlgrad.train(config, folder)
    return folder


def binned(runs: list[Path], key: str) -> np.ndarray:
    """The mean in each stretch of steps, [run, bin]."""
    means = []
    for run in runs:
        steps, values = read_series(run, key)
        bins = np.minimum(steps * BINS // STEPS, BINS - 1)
        means.append([values[bins == index].mean() for index in range(BINS)])
    return np.array(means)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("image", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    args = parser.parse_args()

    figure = Figure(figsize=(11, 3.8), layout="constrained")
    panels = figure.subplots(1, 3)
    thousands = (np.arange(BINS) + 0.5) * STEPS / BINS / 1000
    for number, (label, overrides) in enumerate(SETTINGS.items()):
        runs = [trained(args.folder / f"{number}_seed_{s}", overrides, s) for s in args.seeds]
        scores, variances = binned(runs, "episode/return"), binned(runs, "gradient/variance")
        ratios = binned(runs, "gradient/signal") / variances
        for axes, curves in zip(panels, (scores, variances, ratios), strict=True):
            (line,) = axes.plot(thousands, np.median(curves, axis=0), label=label)
            low, high = np.percentile(curves, [25, 75], axis=0)
            axes.fill_between(thousands, low, high, color=line.get_color(), alpha=0.15, lw=0)
        print(f"{label}: score {scores.mean():.0f}, first ratio {np.median(ratios[:, 0]):.2f}")

    for axes, title in zip(panels, ("Score", "Gradient variance", "Signal to noise"), strict=True):
        axes.set(title=title, xlabel="Thousands of steps")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    panels[1].set_yscale("log")
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(args.image, dpi=100)


if __name__ == "__main__":
    main()
