import os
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


def own_file(folder, name, text):
    """Writes one of the user's config files, and returns the flag that finds it."""
    file = folder / ".conf" / f"{name}.yaml"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return f"--config-dir={folder / '.conf'}"


class Notes:
    """A callback that notes the environment variables of each run that it is made for."""

    def __init__(self, file):
        with open(file, "a") as notes:
            print(os.environ["OMP_NUM_THREADS"], os.environ["COLOUR"], file=notes)

    def __call__(self, row, run):
        pass
