"""Where a run came from, as its summary records it: command, commit, code and budgets."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlgrad.config.schema import Config
from rlgrad.config.types import Settings, Summary
from rlgrad.runs.identity import code_of, named_files

_SECONDS_FOR_GIT = 5


class Provenance:
    """The part of a summary that says what made the run.

    `earlier` is the summary of a run that goes on, and is empty for a new one. `origin` holds the
    `command` and the typed `choices` of a run from the command line.
    """

    def __init__(
        self, config: Config, earlier: Summary, origin: Mapping[str, Any] | None = None
    ) -> None:
        self._stamps = {key: (file, _stamp(file)) for key, file in named_files(config).items()}
        self._code = code_of(config)
        self._edited: list[str] = []
        if earlier.get("steps"):  # otherwise the earlier code has left no trace
            self._add_earlier_code(earlier.get("code") or {})
        first: Summary = {"command": None, "choices": {}, **(origin or {})}
        first |= {key: earlier[key] for key in ("command", "choices", "git") if key in earlier}
        self._values = {
            **first,
            "git": first["git"] if "git" in first else git_state(),
            "tags": list(config.tags),
            "note": config.model_dump(mode="json")["note"],
            "budgets": _budgets(config, earlier),
        }

    def summary(self) -> Summary:
        """Return the keys to merge into `summary.json`. Call it for each summary."""
        # A file that changes while the run goes on, such as a simulator's log, is an output.
        outputs = [key for key, (file, stamp) in self._stamps.items() if _stamp(file) != stamp]
        outputs = [key for key in outputs if key not in ("imitate.data", "init_from")]
        code = {part: digest for part, digest in self._code.items() if part not in outputs}
        env_parts = [digest for part, digest in code.items() if part.startswith("env")]
        versions = [digest.split("+") for digest in env_parts]
        first = "".join(each[0] for each in versions)
        last = "".join(each[-1] for each in versions)
        sources = list(dict.fromkeys(filter(None, [first, last])))
        return {**self._values, "code": code, "env_sources": sources}

    def edit_warning(self) -> str | None:
        """Return what to tell a user who resumes the run after an edit, or None."""
        if not self._edited:
            return None
        names = {"env": "environment", "algo": "algorithm", "imitate": "teacher", "policy": "rule"}
        parts = dict.fromkeys(part.partition(".")[0] for part in self._edited)
        owners = " and ".join(f"{names.get(part, part)}'s" for part in parts)
        return (
            f"The {owners} code or data has changed since this checkpoint. "
            "Reports will keep this run apart from those before and after the edit."
        )

    def _add_earlier_code(self, earlier: Mapping[str, str]) -> None:
        for part, digests in earlier.items():
            now = self._code.get(part)
            is_same = now in (None, digests.rpartition("+")[2])
            if is_same or part == "init_from":  # whose weights were read only at the start
                self._code[part] = digests
            else:
                self._code[part] = f"{digests}+{now}"
                self._edited.append(part)


def git_state() -> Settings | None:
    """Return the working folder's commit and whether tracked files differ from it, or None."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    with suppress(OSError, subprocess.SubprocessError):
        result = subprocess.run(command, capture_output=True, timeout=_SECONDS_FOR_GIT, check=True)
        lines = os.fsdecode(result.stdout).splitlines()
        commit = lines[0].removeprefix("# branch.oid ")
        if commit.isalnum():  # a new repository has none yet
            return {"commit": commit, "dirty": any(line[0] != "#" for line in lines)}
    return None


def _budgets(config: Config, earlier: Summary) -> list[Settings]:
    """Each budget that the run has spent to its end, and then the present one."""
    train = config.train
    now = {"train.total_steps": train.total_steps, "train.total_episodes": train.total_episodes}
    budgets = list(earlier.get("budgets") or ())
    if budgets and (budgets[-1] == now or earlier.get("status") != "finished"):
        budgets.pop()
    return [*budgets, now]


def _stamp(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_size, status.st_mtime_ns
    return None
