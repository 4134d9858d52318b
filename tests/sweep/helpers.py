from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
SHORT = ("train.total_steps=128", "env.num_envs=2", "algo.horizon=32", "eval.episodes=2")


def toy(name):
    return (f"env._target_=tests.toy_envs.{name}", "~env.id")


def names(folder):
    return sorted(path.name for path in folder.iterdir() if path.is_dir() and path.name[0] != ".")


def saved_config(run):
    return yaml.safe_load((run / "config.yaml").read_text())
