"""From a sweep's values to its jobs, each with a name and a checked config."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from pydantic import ValidationError

from rlgrad.config.keys import declared_key, flatten, unflatten
from rlgrad.config.parsing import parse_config
from rlgrad.config.schema import FITTED, Config
from rlgrad.config.types import Settings
from rlgrad.errors import InputError, suggest
from rlgrad.frontend.arguments import CHOICE_KEYS, key_of
from rlgrad.frontend.sweep_values import extremes, shortened
from rlgrad.frontend.sweeping import is_option
from rlgrad.runs.identity import Code, code_of
from rlgrad.runs.plan import Job, Plan
from rlgrad.runs.reading import folder_name
from rlgrad.sweep.defaults import earlier_defaults, is_bundled
from rlgrad.sweep.repeating import read_repetition
from rlgrad.sweep.request import Request
from rlgrad.system.redaction import redacted
from rlgrad.system.text import as_overrides

# The keys from which `Config.fitted` chooses the batch.
_BATCH_INPUTS = (
    "env.num_envs",
    "train.total_steps",
    "train.total_episodes",
    "algo.episodes_per_update",
)


class Point(NamedTuple):
    """One value of each swept key."""

    values: Sequence[str]  # as overrides
    trial: int | None = None


class WantedJob(NamedTuple):
    """A job that a command asks for, with the user's code and data as they are now."""

    job: Job
    code: Code


class Composed(NamedTuple):
    """The job of each point, and what the user should know about them."""

    jobs: list[WantedJob]
    notes: list[str]


def compose_jobs(request: Request, plan: Plan, points: Sequence[Point], trust: bool) -> Composed:
    """Compose and check a job for each point. This imports the user's code.

    A faulty config gives a job with an error. With `trust`, the code that the jobs name is noted
    as the user's own. Raises `InputError` for what would spoil every job.
    """
    maker = _JobMaker(request, plan, trust)
    maker.check_options()
    overrides = [maker.overrides(point) for point in points]
    for given in overrides:
        request.composer.check(given)
    maker.fix_batch(overrides)
    first = len(plan.jobs) if request.settings.search else 0
    numbered = enumerate(zip(points, overrides, strict=True), first)
    jobs = [maker.job(point, given, number) for number, (point, given) in numbered]
    return Composed(jobs, maker.notes())


def job_overrides(request: Request, points: Sequence[Point]) -> list[list[str]]:
    """Return the overrides of each point's job, without those that its choices lack."""
    maker = _JobMaker(request, Plan(), trust=False)
    maker.check_options()
    return [maker.overrides(point) for point in points]


def repeat_jobs(request: Request, points: Sequence[Point], trust: bool) -> Composed:
    """Return a job for each point of `-m repeat=RUN`. `trust` says that the user gave --trust."""
    from rlgrad.runs.trust import remember  # here, since it imports torch

    assert request.repeated
    jobs = []
    notes: list[str] = []
    for point in points:
        given = request.overrides | {key_of(value): value for value in point.values}
        changes = [text for key, text in given.items() if key != "repeat"]
        config, budgets, choices, warning = read_repetition(request.repeated, changes, trust)
        remember(config)
        name = _plain_name(request, changes, None)
        job = Job(name=name, settings=flatten(config), overrides=[*given.values()], choices=choices)
        job.own_keys = list(job.settings)  # none of them is a default
        job.extensions = budgets[1:]
        jobs.append(WantedJob(job, code_of(config)))
        notes += filter(None, [warning])
    return Composed(jobs, notes)


def _plain_name(request: Request, overrides: Sequence[str], trial: int | None) -> str:
    """The seed comes last, since TensorBoard gives runs one colour by what precedes it."""
    named = [text.lstrip("+") for text in overrides if key_of(text) in request.named]
    seeds = [text for text in named if key_of(text) == "seed"]
    parts = [text for text in named if key_of(text) != "seed"]
    if trial is not None:
        parts = [f"trial={trial:03}", *map(shortened, parts)]
    return folder_name(",".join(parts + seeds) or "job")


class _JobMaker:
    def __init__(self, request: Request, plan: Plan, trust: bool) -> None:
        self._request = request
        self._composer = request.composer
        self._plan = plan
        self._trust = trust
        self._swept = request.swept
        self._notes: list[str] = []
        self._kept: Settings = {}
        self._keys: dict[tuple[str, ...], set[str]] = {}
        self._groups = [key for key in request.named if key in CHOICE_KEYS]
        self._optional = []  # the keys that only some of the swept choices may have
        if self._groups:
            self._optional = [key for key, text in request.overrides.items() if is_option(text)]

    def notes(self) -> list[str]:
        notes = list(dict.fromkeys(self._notes))
        if self._kept:
            notes.append(
                "This sweep keeps the defaults that it began with: " + as_overrides(self._kept)
            )
        return notes

    def check_options(self) -> None:
        """Refuse a key that none of the swept choices has."""
        if not self._optional:
            return
        given = self._request.overrides | self._request.added
        axes = [extremes(text) for key, text in given.items() if text and key in CHOICE_KEYS]
        known = {key for chosen in itertools.product(*axes) for key in self._keys_of(chosen)}
        for key in self._optional:
            if declared_key(key) not in known:
                raise InputError(f"Unknown key '{key}'. {suggest(key, known)}")

    def overrides(self, point: Point) -> list[str]:
        values = {key_of(value): value for value in point.values}
        given = {
            key: text
            for key, text in (self._request.overrides | values).items()
            if key in values or key not in self._swept  # an earlier trial may lack a searched key
        }
        chosen = tuple(text for key, text in given.items() if key in CHOICE_KEYS)
        for key in self._optional:
            if key in given and declared_key(key) not in self._keys_of(chosen):
                self._notes.append(f"{' '.join(chosen)} has no {key}, and runs without it.")
                del given[key]
        return list(given.values())

    def fix_batch(self, jobs: list[list[str]]) -> None:
        """Add overrides, so that a preset's batch does not follow the swept values.

        All jobs get the batch of the sweep's earlier ones, or else the smallest of any.
        """
        varied = [key for key in _BATCH_INPUTS if key in self._request.named]
        if not varied:
            return
        probes = jobs
        if self._request.settings.search:
            ends = itertools.product(*(extremes(self._request.overrides[key]) for key in varied))
            others = [text for text in jobs[0] if key_of(text) not in varied]
            probes = [*jobs, *([*others, *values] for values in ends)]
        batches = list(map(self._fitted_batch, probes))
        for name in FITTED:
            key = f"algo.{name}"
            earlier = [job.settings[key] for job in self._plan.jobs if job.settings.get(key)]
            sizes = earlier or [batch[name] for batch in batches if name in batch]
            for overrides, batch in zip(jobs, batches, strict=False):
                if name in batch and key not in self._request.overrides:
                    overrides.append(f"{key}={min(sizes)}")

    def job(self, point: Point, overrides: list[str], number: int) -> WantedJob:
        name = self._name(point, overrides, number)
        needs_sources = self._request.config_dir or self._plan.jobs
        sources = self._composer.origins(overrides) if needs_sources else {}
        own_keys = {key for key, source in sources.items() if not is_bundled(source)}
        try:
            job = Job(name=name, overrides=overrides, trial=point.trial)
        except ValidationError:
            raise InputError(
                f"hydra.sweep.subdir gives '{name}', which is no folder inside the sweep's."
            ) from None
        job.choices = self._composer.choices(overrides)
        job.own_keys = sorted(own_keys | self._composer.derived_keys(overrides))
        try:
            config = self._config(job, number, sources)
        except InputError as error:
            job.settings = {}
            job.error = redacted(" ".join(str(error).splitlines()))
            return WantedJob(job, {})
        if self._trust:
            from rlgrad.runs.trust import remember  # here, since it imports torch

            remember(config)
        return WantedJob(job, code_of(config))

    def _config(self, job: Job, number: int, sources: dict[str, str]) -> Config:
        run = self._request.folder / job.name
        config, job.fitted = self._composer.config(job.overrides, number, run)
        job.settings = flatten(config)
        settings = earlier_defaults(job, sources, self._plan, self._composer)
        if settings != job.settings:
            self._kept |= {k: v for k, v in settings.items() if job.settings.get(k, ...) != v}
            config = parse_config(unflatten(settings))
            job.settings = flatten(config)
        return config

    def _fitted_batch(self, overrides: list[str]) -> dict[str, int]:
        with suppress(InputError):  # a faulty config fails its own job
            config, fitted = self._composer.config(overrides, 0, self._request.folder)
            return {name: config.algo.options[name] for name in fitted}
        return {}

    def _name(self, point: Point, overrides: list[str], number: int) -> str:
        if self._request.settings.names_jobs:
            return PurePath(self._composer.folder_name(overrides, number)).as_posix()
        return _plain_name(self._request, overrides, point.trial)

    def _keys_of(self, chosen: tuple[str, ...]) -> set[str]:
        if chosen not in self._keys:
            self._keys[chosen] = self._composer.keys(chosen)
        return self._keys[chosen]
