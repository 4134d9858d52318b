"""The text of `rlgrad-train --help`."""

from pathlib import Path

from rlgrad.config.files import GROUPS, choices

_INTRODUCTION = """\
Train a policy-gradient agent.

Usage: rlgrad-train [GROUP=CHOICE ...] [KEY=VALUE ...] [--check] [--explain] [-m]
       rlgrad-train resume=RUN [KEY=VALUE ...]

Examples:
  rlgrad-train algo=ppo env=pong
  rlgrad-train env=cartpole seed=3 train.total_steps=2e5 optimizer.lr=5e-4
  rlgrad-train env=breakout network=nature_cnn
  rlgrad-train env=Acrobot-v1 train.total_steps=300k hydra.run.dir=runs/acrobot
  rlgrad-train env=gym env.id=my_module:Maze-v0 env.kwargs.size=9 network=gru
  rlgrad-train algo=reinforce env=cartpole diagnostics.gradient_noise=true
  rlgrad-train experiment=trajectory_reinforce
  rlgrad-train -m algo=ppo,reinforce env=cartpole seed=0,1,2 hydra/launcher=joblib
  rlgrad-train -m algo=ppo env=cartpole seed=0,1 hydra/sweeper=optuna
  rlgrad-train resume=runs/acrobot train.total_steps=2e6
"""

_OPTIONS = """\
Options:
  --check          Try the environment and the config for a few seconds, and write no run.
  --explain        Show every key, its value and where that came from, and do not train.
  --self-test      Try a short run on each device, and print a table for a bug report.
  --cfg job        Show the same values as YAML.
  --config-dir DIR Also choose from your own files, such as DIR/experiment/NAME.yaml.
  -m, --multirun   Run once for each combination of comma-separated values.
  --hydra-help     Show Hydra's own options.

Runs go under runs/ (or hydra.run.dir=PATH). See them with: tensorboard --logdir runs
Ctrl-C saves a run. rlgrad-eval scores, films or shows its agent, and rlgrad-export writes ONNX.
rlgrad-report compares runs. A sweep goes on where it stopped if given its hydra.sweep.dir=PATH."""


def help_text() -> str:
    sections = [_INTRODUCTION]
    for group in GROUPS:
        width = max(map(len, choices(group)))
        rows = "".join(
            f"  {name:<{width}}  {_about(path)}\n" for name, path in choices(group).items()
        )
        sections.append(f"{group}=\n{rows}")
    return "\n".join([*sections, _OPTIONS])


def _about(path: Path) -> str:
    """The first line of the file's opening comment."""
    text = path.read_text(encoding="utf-8").removeprefix("# @package _global_\n")
    return text.partition("\n")[0].removeprefix("# ")
