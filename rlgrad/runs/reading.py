"""Reading a run folder that another process may be writing. Nothing here imports torch."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import numpy as np
import yaml
from pydantic_core import from_json

from rlgrad.config.keys import flatten
from rlgrad.config.types import Row, Settings, Summary
from rlgrad.errors import InputError
from rlgrad.runs.migrate.settings import upgrade_config, upgrade_summary
from rlgrad.runs.migrate.summary import with_ways_to_act

WINDOW = 20  # the episodes whose mean counts as a run's current score
ERROR_FILE = "error.txt"  # why a job of a sweep failed: one line, then any traceback
PLAN_FILE = "sweep.json"
_RUN_FILES = ("config.yaml", "metrics.jsonl", "summary.json", "checkpoints")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast, where it is built
_MAX_NAME_LENGTH = 120


def holds_a_run(path: Path) -> bool:
    """Tell whether a folder holds any of a run's files."""
    return any((path / name).exists() for name in _RUN_FILES)


def is_sweep_folder(folder: Path) -> bool:
    """Tell whether a folder holds a sweep, of this release or of an earlier one."""
    has_record = any((folder / name).is_file() for name in (PLAN_FILE, "multirun.yaml"))
    return has_record or any(folder.glob("trial=*/config.yaml"))


def read_config(folder: Path) -> Settings:
    """Return a run's config in today's format. Raises `InputError` if it cannot be read."""
    return upgrade_config(_stored_config(folder))


def _stored_config(folder: Path) -> Settings:
    file = folder / "config.yaml"
    with suppress(OSError, yaml.YAMLError):
        if isinstance(values := yaml.load(file.read_bytes(), _LOADER), dict):
            return values
    raise InputError(f"{file} is no readable config.")


def read_settings(folder: Path) -> Settings:
    """Return the config by dotted key, and two facts from the summary that change learning."""
    summary = read_summary(folder)
    return flatten(read_config(folder)) | {
        "train.ranks": summary.get("ranks", 1),
        "train.python_callbacks": summary.get("python_callbacks", []),
    }


def read_summary(folder: Path) -> Summary:
    """Return a run's summary, which is empty if there is none yet or if it is damaged."""

    def stored_config() -> Settings:
        with suppress(InputError):
            return _stored_config(folder)
        return {}

    with suppress(OSError, ValueError):
        if isinstance(summary := json.loads((folder / "summary.json").read_bytes()), dict):
            return with_ways_to_act(upgrade_summary(summary, stored_config), stored_config)
    return {}


def read_sweep_arguments(folder: Path) -> list[str] | None:
    """Return the arguments of the sweep in this folder, or None if none are stored."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return list(json.loads((folder / PLAN_FILE).read_bytes())["arguments"])
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
        hydra = yaml.load((folder / "multirun.yaml").read_bytes(), _LOADER)["hydra"]
        ours = [s["path"] for s in hydra["runtime"]["config_sources"] if s["provider"] == "rlgrad"]
        own = [path for address in ours for path in parse_qs(address).get("folder", ())]
        overrides = [*hydra["overrides"]["task"], *hydra["overrides"]["hydra"]]
        return [*(f"--config-dir={path}" for path in own), *map(str, overrides)]
    return None


def read_error(folder: Path) -> str | None:
    """Return the line that says why a job failed, or None."""
    with suppress(OSError):
        return (folder / ERROR_FILE).read_text("utf-8", errors="replace").partition("\n")[0]
    return None


def read_lines(folder: Path) -> list[bytes]:
    """Return the lines of `metrics.jsonl`, unparsed: most readers want few of them."""
    with suppress(OSError):
        return (folder / "metrics.jsonl").read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    return []


def parse_rows(lines: list[bytes]) -> list[Row]:
    """Return the rows of these lines, without those that are half written or damaged."""
    rows = []
    for line in lines:
        with suppress(ValueError):
            rows.append(from_json(line))
    return [row for row in rows if isinstance(row, dict) and "step" in row]


def series(lines: list[bytes], metric: str) -> Any:
    """Return the step, the value and any episode's length, [3, rows], parsing no other rows."""
    quoted = json.dumps(metric).encode()
    rows = parse_rows([line for line in lines if quoted in line])
    cells = [(row["step"], row.get(metric), row.get("episode/length", 0)) for row in rows]
    table = np.array(cells, float).reshape(-1, 3)
    return table[np.isfinite(table[:, 1])].T


def folder_name(text: str) -> str:
    """Return `text` if it is safe, or else a safe form with a hash that keeps it unique."""
    safe = re.sub(r"[^A-Za-z0-9=,.+_-]+|^\.|\.$", "_", text)
    if safe == text and 0 < len(text) <= _MAX_NAME_LENGTH:
        return text
    return (
        f"{safe[:_MAX_NAME_LENGTH]}~{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"
    )
