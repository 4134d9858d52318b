"""Telling the runs from before and after an edit of the user's code or data apart."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rlgrad.config.components import nested_targets
from rlgrad.config.types import Settings, Summary
from rlgrad.runs.names import environment_name, show

CODE = "code"  # a setting of the runs whose code or data has several versions in one report
Part = tuple[str, str]  # such as "algo", and what the config names there
_NAMING_KEYS = {"callbacks": "train.callbacks"}


def versions(settings: Settings, summary: Summary) -> dict[Part, str]:
    """Return the digest of each part of a run's code and data."""
    if "code" not in summary and summary.get("env_sources"):  # a digest of an earlier kind
        return {("env", f"earlier {_name('env', settings)}"): "+".join(summary["env_sources"])}
    code = summary.get("code") or {}
    return {(part, _name(part, settings)): digest for part, digest in code.items()}


def edited(runs: Iterable[dict[Part, str]]) -> set[Part]:
    """Return the parts that have more than one version among these runs, or within one."""
    digests = defaultdict(set)
    for run in runs:
        for part, digest in run.items():
            digests[part].update(digest.split("+"))
    return {part for part, found in digests.items() if len(found) > 1}


def _name(part: str, settings: Settings) -> str:
    """Return what a part is, since two algorithms differ in their code without any edit."""
    prefix = _NAMING_KEYS.get(part, part)
    if part == "env":
        return show([environment_name(settings), *_targets(("env.", "eval.env."), settings)])
    return show([settings.get(prefix), *_targets((f"{prefix}.",), settings)])


def _targets(prefixes: tuple[str, ...], settings: Settings) -> Iterator[str]:
    for key, value in settings.items():
        if key.startswith(prefixes):
            yield from [value] if key.endswith("._target_") else nested_targets(value)
