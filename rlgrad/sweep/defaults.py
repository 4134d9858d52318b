"""Keeping the defaults that a sweep began with, so that its old and its new jobs are alike."""

from contextlib import suppress
from typing import Any

from rlgrad.config.components import nested_targets
from rlgrad.config.keys import bundled_values, declared_key, role_of
from rlgrad.config.parsing import COMPONENTS
from rlgrad.config.references import variables_in
from rlgrad.config.types import SCORE, Settings
from rlgrad.errors import InputError
from rlgrad.frontend.arguments import key_of
from rlgrad.frontend.sweeping import Composer
from rlgrad.runs.identity import decides_result
from rlgrad.runs.plan import Job, Plan

_SCHEMA = "rlgrad/config/schema.py"
# No default names code or a file, so a stored value of these is someone's choice.
_NEVER_KEPT = ("policy", "init_from", "imitate.policy", "imitate.data", "env.id", "eval.opponent")


def is_bundled(source: str) -> bool:
    """Tell whether a value's source, as `--explain` gives it, is one of rlgrad's own files."""
    return source.startswith(("conf/", "rlgrad/"))


def earlier_defaults(job: Job, sources: dict[str, str], plan: Plan, composer: Composer) -> Settings:
    """Return a job's settings, with each default at the value that the sweep's first jobs have.

    A default is a key that neither job has from the command line or from the user's files.
    """
    stored = [other for other in plan.jobs if other.settings]
    if not stored:
        return job.settings
    earlier = next((other for other in stored if other.choices == job.choices), stored[0])
    keys = {
        key
        for key in job.settings.keys() | earlier.settings.keys()
        if job.settings.get(key, ...) != earlier.settings.get(key, ...) and decides_result(key)
    }
    given = _given_keys(job) | _given_keys(earlier) | {f"algo.{name}" for name in job.fitted}
    keys -= given
    if not keys:
        return job.settings
    if earlier.choices != job.choices:
        keys &= _shared_defaults(job, sources, earlier, composer)
    keys = {key for key in keys if _is_plain(key, earlier.settings.get(key))}
    for section in COMPONENTS:  # options mean nothing to another target
        target = f"{section}._target_"
        if job.settings[target] != earlier.settings.get(target) and target not in keys:
            keys = {k for k in keys if sources.get(k) == _SCHEMA or not k.startswith(section)}
    settings = job.settings | {key: earlier.settings.get(key) for key in keys}
    return {
        key: value for key, value in settings.items() if key in earlier.settings or key not in keys
    }


def _given_keys(job: Job) -> set[str]:
    return {*job.own_keys, *(declared_key(key_of(override)) for override in job.overrides)}


def _shared_defaults(
    job: Job, sources: dict[str, str], earlier: Job, composer: Composer
) -> set[str]:
    """The keys whose values do not follow from the two jobs' different choices."""
    if not earlier.choices:  # a search from before plans were stored has only its runs' configs
        groups = [key_of(override) for override in job.overrides]
        typed = tuple(f"conf/{group}/" for group in groups)
        return {
            key
            for key, source in sources.items()
            if not (source.startswith(typed) or SCORE in role_of(key) or key.endswith("_target_"))
        }
    with suppress(InputError):  # the user's file may be gone
        theirs = composer.origins(earlier.overrides)
        return {key for key, source in sources.items() if source == theirs.get(key) == _SCHEMA}
    return set()


def _is_plain(key: str, value: Any) -> bool:
    """Whether a stored value may pass into a config that the user has typed, and so trusts."""
    section, _, name = key.partition(".")
    if name == "_target_":
        return any(file.get("_target_") == value for file in bundled_values(section))
    return not (key in _NEVER_KEPT or any(nested_targets(value)) or variables_in(value))
