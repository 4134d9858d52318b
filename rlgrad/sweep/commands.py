"""The commands of a sweep: starting or repeating it, going on with it, and previewing it."""

import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rlgrad.config.keys import declared_key, flatten, unflatten
from rlgrad.config.parsing import parse_config
from rlgrad.config.schema import BUDGET_KEYS
from rlgrad.config.types import Settings
from rlgrad.errors import InputError, TrainingError
from rlgrad.frontend.arguments import Command, is_swept, key_of, rejoined
from rlgrad.frontend.compose import launch
from rlgrad.frontend.errors import plain_errors
from rlgrad.report.same_gradient import same_gradient_note
from rlgrad.runs.identity import decides_result
from rlgrad.runs.plan import Job, Plan, job_state, read_plan
from rlgrad.runs.reading import read_summary
from rlgrad.sweep import trust as trusting
from rlgrad.sweep.composing import Point, job_overrides
from rlgrad.sweep.planning import extend
from rlgrad.sweep.repeating import changed_settings
from rlgrad.sweep.request import (
    MULTIRUN,
    Request,
    grown_request,
    read_request,
    remember_default_values,
    remember_earlier_values,
)
from rlgrad.sweep.running import Runner
from rlgrad.sweep.sweep import Options, Sweep, stored_arguments
from rlgrad.system.text import for_shell, number, printable, quiet, say, table

if TYPE_CHECKING:
    from rlgrad.sweep.search import Search

_MAX_FAILURES_SHOWN = 10
_SHOWING_FLAGS = ("-c", "--cfg", "-i", "--info", "-p", "--package")


class _Changes(NamedTuple):
    """What `resume=SWEEP` changes in the jobs that there are."""

    budget: list[str]
    free: list[str]  # overrides of keys that decide no result


def start_sweep(arguments: Sequence[str], options: Options) -> None:
    """Run the jobs that a command names, other than those which its folder holds already."""
    request = read_request(arguments)
    stored = stored_arguments(request.folder) or []
    unknown = trusting.unknown_arguments(stored)
    remember_earlier_values(request, [a for a in stored if a not in unknown and a[0] != "-"])
    _carry_out(_Planning(request, options, None, adds_jobs=True))


def resume_sweep(folder: Path, arguments: Sequence[str], options: Options) -> None:
    """Run all that a stored sweep lacks, after extending it, or with `-m` after growing it."""
    plan = read_plan(folder)
    stored = stored_arguments(folder)
    if stored is None:
        where = for_shell(f"hydra.sweep.dir={folder}")
        raise InputError(f"{folder} has not stored its command. Repeat that once, with {where}")
    if not options.trust:
        trusting.check_arguments(stored, folder)
    is_grown = any(argument in MULTIRUN for argument in arguments)
    swept = plan.swept if plan else [key_of(a) for a in stored if a[0] != "-" and is_swept(a)]
    first = next((job for job in plan.jobs if job.settings), None) if plan else None
    if first and not is_grown:  # so that a misspelt key is not taken for a new setting
        dotted = [a for a in rejoined(arguments) if "." in key_of(a) and a[:5] != "hydra"]
        changed_settings(first.settings, dotted)
    changes, passed_on = _sorted_out(arguments, swept, is_grown)
    env = first.choices.get("env", "cartpole") if first else "cartpole"
    request = grown_request(folder, stored, passed_on, env)
    if plan is None and is_grown and not options.is_preview:
        # Only its stored grid can tell which jobs a sweep without a plan has yet to start.
        _Planning(grown_request(folder, stored, [], env), options, _Changes([], []), True).store()
    _carry_out(_Planning(request, options, changes, adds_jobs=is_grown or plan is None))


def _sorted_out(
    arguments: Sequence[str], swept: Sequence[str], is_grown: bool
) -> tuple[_Changes, list[str]]:
    """What changes the jobs that there are, and the arguments that the sweep stores."""
    changes = _Changes([], [])
    passed_on = []
    for argument in rejoined(arguments):
        key = key_of(argument)
        is_for_hydra = "=" not in argument or key.startswith(("-", "hydra"))
        if is_for_hydra or (is_grown and (key in swept or _has_several_values(argument))):
            passed_on.append(argument)
        elif key in BUDGET_KEYS:
            changes.budget.append(argument)
        elif key == "device" or not decides_result(declared_key(key)):
            changes.free.append(argument)
            passed_on.append(argument)
        elif is_grown:
            passed_on.append(argument)
        else:
            raise InputError(
                f"{argument} would make other runs than the sweep's. To add those to it, add -m."
            )
    return changes, passed_on


def show_configs(arguments: Sequence[str]) -> None:
    """Print what `--cfg` or `--info` prints for each job of a grid."""
    flags: list[str] = []
    others: list[str] = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        is_value = before in _SHOWING_FLAGS and "=" not in argument and argument[:1] != "-"
        is_flag = key_of(argument) in (*_SHOWING_FLAGS, "--resolve")
        (flags if is_flag or is_value else others).append(argument)
    request = read_request(others)
    points = [()] if request.settings.search else request.grid()  # a search has no values yet
    jobs = job_overrides(request, list(map(Point, points)))
    for overrides in jobs:
        if len(jobs) > 1:
            named = (text for text in overrides if key_of(text) in request.named)
            say(printable(f"--- # {' '.join(named)}"))
        given = [*overrides, *request.hydra_overrides.values(), "hydra.mode=MULTIRUN"]
        command = Command([*given, *flags], request.config_dir)
        with plain_errors(command):
            launch(command, lambda _: None)


def _has_several_values(override: str) -> bool:
    with suppress(InputError):  # such as a note with a space, which is quoted later
        return is_swept(override)
    return False


class _Planning:
    """What a command adds to a plan, and changes in it. Making one writes nothing."""

    def __init__(
        self, request: Request, options: Options, changes: _Changes | None, adds_jobs: bool
    ) -> None:
        self.sweep = sweep = Sweep(request, options, is_resumed=changes is not None)
        remember_default_values(request, sweep.plan.jobs)
        self._budget = _checked(sweep.plan, changes.budget) if changes else {}
        self._free = _checked(sweep.plan, changes.free) if changes else {}
        self._wanted = []
        self.search = None
        faulty = {job.name for job in sweep.plan.jobs if job.error}
        if request.settings.search:
            from rlgrad.sweep.search import Search  # here, since Optuna is an extra

            self.search = Search(sweep, composes_all=adds_jobs)
        elif adds_jobs:
            self._wanted = sweep.compose(list(map(Point, request.grid())))
            if all(job.error for job, _ in self._wanted):
                raise InputError(str(self._wanted[0].job.error))
        elif faulty:  # what made a config faulty may have been mended
            wanted = sweep.compose(list(map(Point, request.grid())))
            self._wanted = [each for each in wanted if each.job.name in faulty]

    def apply(self, plan: Plan) -> list[Job]:
        """Change a plan, and return the jobs that this command is to run."""
        request = self.sweep.request
        plan.arguments = request.arguments()
        plan.is_search = self.search is not None
        plan.swept = list(dict.fromkeys([*plan.swept, *request.named]))
        jobs = self.search.add_to(plan) if self.search else self.sweep.add(plan, self._wanted)
        extend(plan, self._budget)
        for job in plan.jobs:
            job.settings |= self._free if job.settings else {}
        if self.sweep.is_resumed and not self.search:
            return list(plan.jobs)
        return list({job.name: job for job in jobs}.values())

    def store(self) -> list[Job]:
        """Do that to the plan on the disk, which another command may have changed meanwhile."""
        with self.sweep.editing() as plan:
            jobs = self.apply(plan)
        trusting.remember_arguments(plan.arguments)
        return jobs


def _carry_out(planning: _Planning) -> None:
    sweep = planning.sweep
    search = planning.search
    jobs = planning.apply(sweep.plan)  # in memory first, so that a refusal writes nothing
    sweep.note(*filter(None, [same_gradient_note(job.settings for job in jobs)]))
    if sweep.options.is_preview:
        _preview(sweep, jobs)
        return
    runner = Runner(sweep, search)
    runner.prepare(jobs)
    if search:
        search.begin()
    jobs = planning.store()
    examples = [search.example.job] if search else jobs
    is_quiet = all(job.settings.get("log.quiet") for job in examples)
    go_on = f"rlgrad-train {for_shell(f'resume={sweep.folder}')}"
    try:
        with quiet(is_quiet), closing(search) if search else nullcontext():
            runner.run(jobs)
    except (KeyboardInterrupt, TrainingError):
        say(f"\nThe sweep is unfinished: {_tally(sweep, sweep.plan.jobs)}.\nTo go on: {go_on}")
        raise
    _conclude(sweep, search, runner, is_quiet, go_on)


def _checked(plan: Plan, overrides: list[str]) -> Settings:
    """The values of these overrides, as a config stores them."""
    settings = next((job.settings for job in plan.jobs if job.settings), None)
    if not (overrides and settings):
        return {}
    values = changed_settings(settings, overrides)
    checked = flatten(parse_config(unflatten(settings | values), components=()))
    return {key: checked[key] for key in values}


def _tally(sweep: Sweep, jobs: Sequence[Job]) -> str:
    counts = Counter(job_state(sweep.folder, sweep.plan, job) for job in jobs)
    others = [f"{count} {state}" for state, count in counts.items() if state != "finished"]
    return ", ".join([f"{counts['finished']} of {len(jobs)} jobs finished", *others])


def _preview(sweep: Sweep, jobs: Sequence[Job]) -> None:
    rows = [["Job", "State", "Steps", "Budget"]]
    for job in jobs:
        state = "faulty" if job.error else job_state(sweep.folder, sweep.plan, job)
        steps = read_summary(sweep.folder / job.name).get("steps", 0)
        budget = sweep.plan.budgets_of(job)[-1]["train.total_steps"]
        rows.append([job.name, state, number(steps), number(budget)])
    lines = [f"{job.name}: {job.error}" for job in jobs if job.error] + sweep.notes
    if jobs:
        say(table(rows, left=2) + "\n")
        lines.append(f"{_tally(sweep, jobs)}.")
    if search := sweep.request.settings.search:
        missing = max(0, search.n_trials - len(sweep.plan.trials))
        ranges = " ".join(sweep.request.searched.values())
        seeds = len(sweep.request.seeds)
        lines.append(f"Up to {missing} more trials, each on {seeds} of the seeds, in: {ranges}")
    for line in lines:
        say(printable(line))
    say("Nothing was written. Leave out --explain to train.")


def _conclude(
    sweep: Sweep, search: "Search | None", runner: Runner, is_quiet: bool, go_on: str
) -> None:
    """Show the ranking. Raises `TrainingError` if a grid has a gap, or a search no score."""
    failures = {name: each.error for name, each in runner.outcomes.items() if each.error}
    ran_here = [job for job in sweep.plan.jobs if job.name in runner.outcomes]
    states = {job.name: job_state(sweep.folder, sweep.plan, job) for job in ran_here}
    elsewhere = list(states.values()).count("running")
    stopped = list(states.values()).count("stopped")
    best = search.conclude() if search else None
    if failures:
        shown = itertools.islice(failures.items(), _MAX_FAILURES_SHOWN)
        lines = [printable(f"  {name}: {error}") for name, error in shown]
        if len(failures) > len(lines):
            lines.append(f"  and {len(failures) - len(lines)} more. Each has an error.txt.")
        say("\n".join(["\nFailures:", *lines]))
    if not is_quiet:
        from rlgrad.report.conclusion import conclusion  # here, since SciPy takes a second

        settings = sweep.request.settings.search
        minimize = settings is not None and settings.direction == "minimize"
        say("\n" + conclusion(sweep.folder, minimize=minimize))
        if best:
            say(f"\n{best}")
        if elsewhere:
            say(
                f"\nAnother command is still running {elsewhere} of the jobs, which are left to it."
            )
    total = len({*sweep.typed, *runner.outcomes}) if not sweep.is_resumed else len(sweep.plan.jobs)
    failed = f"{len(failures)} of {total} jobs failed, as listed above."
    if stopped:
        raise TrainingError(f"{stopped} of {total} jobs were stopped. To go on: {go_on}")
    if failures and not best:
        raise TrainingError(failed)
    if search and not best:
        raise TrainingError(search.advice())
