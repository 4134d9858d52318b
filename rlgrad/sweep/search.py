"""`hydra/sweeper=optuna`: a trial is proposed whenever a slot is free, and is told its score."""

import math
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

import yaml

from rlgrad.config.keys import unflatten
from rlgrad.config.references import without_digests
from rlgrad.errors import InputError
from rlgrad.frontend.arguments import key_of, parse
from rlgrad.frontend.sweep_values import distribution, extremes, shortened
from rlgrad.runs.atomic import write_atomically
from rlgrad.runs.identity import deciding_settings
from rlgrad.runs.plan import Job, Plan, Trial, job_state
from rlgrad.runs.reading import read_summary
from rlgrad.sweep.composing import Point
from rlgrad.sweep.pruning import Pruning
from rlgrad.sweep.study import NEW_STUDY, Study, lies_in
from rlgrad.sweep.sweep import Sweep
from rlgrad.system.text import for_shell, number


class Search:
    """The source of a search's jobs. Making one writes nothing, and `begin` opens the study."""

    _study: Study

    def __init__(self, sweep: Sweep, composes_all: bool) -> None:
        request = sweep.request
        assert request.settings.search
        self._sweep = sweep
        self._settings = request.settings.search
        ranges = request.searched.values()
        self._space = {text.partition("=")[0]: distribution(text) for text in ranges}
        self._settings.make_sampler(0)  # so that a faulty one is refused before any job
        if self._settings.pruner:
            self._settings.make_pruner()
        self._adopt_trials(sweep.plan)
        sweep.plan.planned_trials = self._settings.n_trials
        # One job stands for all: for the machine's shares, and for what a study is about.
        lowest = [extremes(text)[0] for text in ranges]
        probes = [Point([*values, *request.seeds[0]], 0) for values in (lowest, [])]
        examples = sweep.compose(probes, is_tried_only=True)
        self.example = next((each for each in examples if each.job.settings), examples[0])
        if self.example.job.settings.get("eval.episodes") == 0:
            raise InputError("A search needs each trial's evaluation. Use eval.episodes=1 or more.")
        self._redone = [trial for trial in sweep.plan.trials if composes_all or not trial.jobs]
        self._wanted = sweep.compose(self._points(self._redone)) if self._redone else []

    def add_to(self, plan: Plan) -> list[Job]:
        """Add the jobs of the earlier trials to a plan, and return all the trials' jobs."""
        known = {trial.key for trial in plan.trials}
        plan.trials += [trial for trial in self._redone if trial.key not in known]
        plan.planned_trials = self._settings.n_trials
        self._name_jobs(plan, self._redone, self._sweep.add(plan, self._wanted))
        return _jobs_of(plan, plan.trials)

    def begin(self) -> None:
        """Open the study. Raises `InputError` if its trials are of another experiment."""
        self._study = Study(self._settings, self._space)
        if self.example.job.settings:
            settings = deciding_settings(self.example.job.settings)
            for name in self.example.job.fitted:
                del settings[f"algo.{name}"]
            seeds = [seed.partition("=")[2] for each in self._sweep.request.seeds for seed in each]
            settings["seed"] = ",".join(sorted(seeds)) or str(settings["seed"])
            settings["extended budgets"] = self._sweep.plan.budgets
            self._study.check_same(settings, self.example.code, self._sweep.plan.trials)

    def unfinished(self) -> list[Job]:
        """Return the jobs of the trials that have no score in the study."""
        trials = self._study.unscored(self._sweep.plan.trials)
        for trial in trials:
            self._study.claim(trial)
        return _jobs_of(self._sweep.plan, trials)

    def jobs_to_come(self) -> int:
        """Return the number of jobs in the trials that have not been proposed yet."""
        missing = self._settings.n_trials - self._study.count(self._sweep.plan.trials)
        return max(0, missing) * len(self._sweep.request.seeds)

    def propose(self, busy: Collection[str]) -> list[Job] | None:
        """Return the jobs of a new trial, or None if there are enough. `busy` are jobs' names."""
        if not self.jobs_to_come():
            return None
        with self._sweep.editing() as plan:  # which brings in the trials of other commands
            self.score_trials(busy)
            if not self.jobs_to_come():
                return None
            trial = self._study.propose(1 + max((t.index for t in plan.trials), default=-1))
            plan.trials.append(trial)
        wanted = self._sweep.compose(self._points([trial]))
        with self._sweep.editing() as plan:
            jobs = self._sweep.add(plan, wanted, may_differ=True)
            self._name_jobs(plan, [trial], jobs)
        return jobs

    def score_trials(self, busy: Collection[str]) -> None:
        """Tell the study the score of each trial whose jobs have all ended."""
        plan = self._sweep.plan
        for trial in self._study.unscored(plan.trials):
            jobs = _jobs_of(plan, [trial])
            if not jobs or any(job.name in busy for job in jobs):
                continue
            states = {job_state(self._sweep.folder, plan, job) for job in jobs}
            if states == {"finished"}:
                self._study.tell(trial, *self._result(jobs))
            elif states <= {"finished", "failed"}:
                self._study.tell(
                    trial, self._study.worst, dict.fromkeys(_limits(jobs[0]), math.inf)
                )

    def callbacks(self, job: Job) -> list[Any]:
        """Return the callbacks for a job that starts now."""
        if not self._settings.pruner:
            return []
        runs = (self._sweep.folder / j.name for j in self._sweep.plan.jobs if j.trial != job.trial)
        earlier = [run for run in runs if read_summary(run).get("status") == "finished"]
        return [Pruning(self._settings.make_pruner(), self._settings.direction, earlier)]

    def close(self) -> None:
        """Leave the unfinished trials to whichever command goes on with them."""
        self._study.release()

    def conclude(self) -> str | None:
        """Write `optimization_results.yaml`. Return a text on the best trial, if any has scored."""
        plan = self._sweep.plan
        best = self._study.best(plan.trials)
        if best is None:
            return "No trial has a score yet."
        trial, score, is_within_limits = best
        result = {"name": "optuna", "best_params": trial.params, "best_value": score}
        file = self._sweep.folder / "optimization_results.yaml"
        with self._sweep.editing():  # another command may be writing it too
            write_atomically(file, yaml.safe_dump(result).encode())
        if score == self._study.worst:
            return None
        request = self._sweep.request
        given = request.overrides | {key_of(text): text for text in _overrides(trial)}
        overrides = next((job.overrides for job in _jobs_of(plan, [trial])), given.values())
        own = [f"--config-dir={request.config_dir}"] if request.config_dir else []
        command = for_shell(*own, *(text for text in overrides if key_of(text) != "seed"))
        caveat = "" if is_within_limits else "\nNo trial kept to its limits, and this came nearest."
        return (
            f"Best of {self._study.scored_count()} trials, with a mean score of {number(score)}:\n"
            f"  rlgrad-train {command}\n"
            f"The best of many is partly luck. Confirm it on other seeds.{caveat}"
        )

    def advice(self) -> str:
        """Return what to say if no trial has a score."""
        text = "Every trial failed."
        return f"{text} {NEW_STUDY}" if self._settings.storage else text

    def _result(self, jobs: Sequence[Job]) -> tuple[float, dict[str, float]]:
        """A trial's mean score, and how far its worst seed is over each constraint's limit."""
        results = [read_summary(self._sweep.folder / job.name).get("eval") or {} for job in jobs]
        scores = [result.get("mean", self._study.worst) for result in results]
        excesses: dict[str, float] = {}
        for result in results:
            for key, found in (result.get("constraints") or {}).items():
                excess = math.inf if found["mean"] is None else found["mean"] - found["limit"]
                excesses[key] = max(excess, excesses.get(key, -math.inf))
        return fmean(scores), excesses

    def _points(self, trials: Sequence[Trial]) -> list[Point]:
        seeds = self._sweep.request.seeds
        return [Point([*_overrides(t), *seed], t.index) for t in trials for seed in seeds]

    def _name_jobs(self, plan: Plan, trials: Sequence[Trial], jobs: Sequence[Job]) -> None:
        seeds = len(self._sweep.request.seeds)
        by_key = {trial.key: trial for trial in plan.trials}
        for index, trial in enumerate(trials):
            own = jobs[index * seeds : (index + 1) * seeds]
            by_key[trial.key].jobs = [job.name for job in own]

    def _adopt_trials(self, plan: Plan) -> None:
        """Release 0.1 stored a trial's values only in its runs."""
        known = {trial.index for trial in plan.trials}
        for job in plan.jobs:
            if job.trial is not None and job.trial not in known:
                known.add(job.trial)
                values = {key: _value_in(job, key, kind) for key, kind in self._space.items()}
                params = {key: found[0] for key, found in values.items() if found}
                key = f"{job.trial} {params}"
                plan.trials.append(Trial(index=job.trial, params=params, key=key))


def _overrides(trial: Trial) -> list[str]:
    return [f"{key}={'null' if value is None else value}" for key, value in trial.params.items()]


def _limits(job: Job) -> list[str]:
    section = unflatten(job.settings).get("constraints") or {}
    return list(section)


def _jobs_of(plan: Plan, trials: Sequence[Trial]) -> list[Job]:
    names = {name for trial in trials for name in trial.jobs}
    return [job for job in plan.jobs if job.name in names]


def _value_in(job: Job, key: str, kind: Any) -> list[Any]:
    """The values of a distribution that a stored job may have had."""
    key = key.lstrip("+")
    outer = next((name for name in job.settings if f"{key}.".startswith(f"{name}.")), key)
    value: Any = job.settings.get(outer)
    for part in filter(None, key.removeprefix(outer).split(".")):
        value = value.get(part) if isinstance(value, dict) else None
    if not hasattr(kind, "choices"):
        return [value] if lies_in(kind, value) else []
    value = without_digests(value) if isinstance(value, str) else value
    texts = {f"{key}={choice}": choice for choice in kind.choices}
    found = [text for text in texts if value is not None and parse(text).value() == value]
    # A config has no key for a group's choice, and holds 10k as 10000.
    found += [text for text in texts if shortened(text) in job.name.split(",")]
    return [texts[text] for text in found]
