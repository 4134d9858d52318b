"""A run is known by the user's code and data, and by nothing that cannot change its result."""

import random
import subprocess
import sys

import pytest

from rlgrad import make_config
from rlgrad.runs.identity import code_of, edited_parts
from rlgrad.runs.provenance import Provenance, git_state
from rlgrad.runs.source_digest import source_digest

FILES = {
    "lab/__init__.py": "",
    "lab/constants.py": "RATE = 1\nUNUSED = 1\n",
    "lab/late.py": "def bonus():\n    return 1\n",
    "lab/maze.py": "class Maze:\n    size = 1\n",
    "lab/registry.py": "import gymnasium as gym\ngym.register('M-v0', 'lab.maze:Maze')\n",
    "lab/variants.py": '''\
"""Variants."""
from rlgrad.algos import PPO
from .constants import RATE

def helper():
    from lab import late
    return late.bonus() * RATE * 1

class Mine(PPO):
    """Mine."""
    def weight(self):
        return helper() + 1

class Other(PPO):
    size = 1

def rule(observation):
    return 1

if __name__ == "__main__":
    print(1)
''',
}
EDITS = [  # a file, a text in it whose 1 becomes 2, and the names that this changes
    ("lab/constants.py", "RATE = 1", {"Mine"}),
    ("lab/constants.py", "UNUSED = 1", set()),
    ("lab/late.py", "return 1", {"Mine"}),
    ("lab/maze.py", "size = 1", {"Maze"}),
    ("lab/variants.py", "RATE * 1", {"Mine"}),
    ("lab/variants.py", "helper() + 1", {"Mine"}),
    ("lab/variants.py", "size = 1", {"Other"}),
    ("lab/variants.py", "print(1)", set()),
]
NAMES = {"Mine": "lab.variants.Mine", "Other": "lab.variants:Other", "Maze": "lab.registry:"}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for module in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[module]


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize("seed", range(3))
def test_an_edit_changes_just_the_digests_of_the_code_that_uses_it(seed, lab):
    rng = random.Random(seed)
    for file, text, changed in rng.sample(EDITS, len(EDITS)):
        before = {name: source_digest([target]) for name, target in NAMES.items()}
        edit(lab / file, text, text.replace("1", "2"))
        noise = rng.choice(["\n# A comment.\n", "\n\n", "\nimport json\n", "\ndef new(): ...\n"])
        edit(
            lab / "lab/variants.py",
            '\nclass Mine(PPO):\n    """',
            f'{noise}class Mine(PPO):\n    """x',
        )
        after = {name: source_digest([target]) for name, target in NAMES.items()}
        assert {name for name in NAMES if before[name] != after[name]} == changed
    assert "lab" not in sys.modules


def test_each_part_has_its_own_digest_and_bundled_ones_have_none(lab):
    assert code_of(make_config()) == {}
    (lab / "moves.csv").write_text("1")
    taught = make_config("algo._target_=lab.variants.Mine", "imitate.data=moves.csv")
    ruled = make_config("policy=lab.variants.rule")
    before = code_of(taught) | code_of(ruled)
    assert before.keys() == {"algo", "imitate.data", "policy"}
    (lab / "moves.csv").write_text("22")
    edit(lab / "lab/variants.py", "    return 1", "    return 0")
    assert edited_parts(before, code_of(taught) | code_of(ruled)) == ["imitate.data", "policy"]


def test_a_resumed_run_records_each_version_and_a_log_file_is_no_data(lab):
    (lab / "log.txt").touch()
    config = make_config("algo._target_=lab.variants.Mine", "env.kwargs.log=log.txt")
    started = Provenance(config, {}, {"command": ["rlgrad-train"]})
    assert started.summary()["code"].keys() == {"algo", "env.kwargs.log"}
    (lab / "log.txt").write_text("a step")
    first = started.summary() | {"steps": 5}
    assert first["code"].keys() == {"algo"}
    assert Provenance(config, first).edit_warning() is None

    edit(lab / "lab/late.py", "1", "2")
    resumed = Provenance(config, first)
    assert "algorithm's code or data has changed" in resumed.edit_warning()
    assert resumed.summary()["code"]["algo"].split("+") == [
        first["code"]["algo"],
        code_of(config)["algo"],
    ]
    assert resumed.summary()["command"] == ["rlgrad-train"]


def test_the_commit_of_the_working_folder_is_recorded(lab):
    def git(*arguments):
        identity = ("-c", "user.name=A", "-c", "user.email=a@example.org")
        return subprocess.check_output(["git", *identity, *arguments], text=True).strip()

    git("init", "-q")
    assert git_state() is None
    git("add", "lab")
    git("commit", "-qm", "First")
    assert git_state() == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    edit(lab / "lab/late.py", "1", "2")
    assert git_state()["dirty"]
