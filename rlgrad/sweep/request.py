"""What one command asks of a sweep, alone or on top of the arguments that the sweep has stored."""

import itertools
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rlgrad.config.keys import declared_key
from rlgrad.config.references import variables_in
from rlgrad.errors import InputError
from rlgrad.frontend.api import as_overrides
from rlgrad.frontend.arguments import Command, is_swept, key_of, parse, quoted, read_command
from rlgrad.frontend.sweep_values import (
    SEARCH,
    count_values,
    is_interval,
    joined,
    single_overrides,
    with_choices_listed,
)
from rlgrad.frontend.sweeping import (
    LOCAL_LAUNCHERS,
    SLURM_SETTINGS,
    SUBMITIT_LAUNCHERS,
    Composer,
    SweepSettings,
    check_installed,
    with_launcher_settings,
)
from rlgrad.runs.identity import decides_result
from rlgrad.runs.plan import Job
from rlgrad.system.processes import under_torchrun
from rlgrad.system.text import warn

MULTIRUN = ("-m", "--multirun", "hydra.mode=MULTIRUN")
_ENV_KEYS = ("env", "env.id", "env.game")
_MAX_JOBS = 10_000
_NOT_STORED = ("hydra.sweep.dir", "hydra.run.dir", "hydra.mode", "hydra/engine", "search")
_PASSWORD = re.compile(r"(://[^:/@]*:)(?!\$\{).*(@[^@]*)$")
_NO_PASSWORD = "***"


@dataclass
class Request:
    """A grid or a search. Its overrides keep each `${...}` as it was written."""

    composer: Composer
    settings: SweepSettings
    config_dir: Path | None
    overrides: dict[str, str]  # of the jobs, by key, from the command line and from files
    hydra_overrides: dict[str, str]  # and the flags, which Hydra reads itself
    named: list[str]  # the keys that a job's folder is named by
    added: dict[str, str] = field(
        default_factory=dict
    )  # stored and new values; empty to drop a key

    @property
    def folder(self) -> Path:
        """The sweep's folder."""
        return self.settings.folder

    @property
    def swept(self) -> dict[str, str]:
        """The overrides that have several values, by key."""
        return {key: text for key, text in self.overrides.items() if is_swept(text)}

    @property
    def searched(self) -> dict[str, str]:
        """The overrides that a search varies. A search over seeds would find only luck."""
        return {key: text for key, text in self.swept.items() if key != "seed"}

    @property
    def seeds(self) -> list[list[str]]:
        """The overrides that tell apart the jobs of one trial."""
        if "seed" not in self.overrides:
            return [[]]
        return [[seed] for seed in single_overrides(self.overrides["seed"])]

    @property
    def repeated(self) -> Path | None:
        """The run whose config the jobs start from, if there is one."""
        override = self.overrides.get("repeat")
        return Path(str(parse(override).value())) if override else None

    def grid(self) -> list[tuple[str, ...]]:
        """Return every combination of the swept values, as overrides."""
        return list(itertools.product(*map(single_overrides, self.swept.values())))

    def arguments(self) -> list[str]:
        """Return the arguments to store, which name all that the sweep holds."""
        given = self.overrides | self.added | self.hydra_overrides
        own = [f"--config-dir={self.config_dir.absolute()}"] if self.config_dir else []
        kept = (text for key, text in given.items() if text and key not in _NOT_STORED)
        return [*own, *map(without_password, kept)]


def asks_for_a_sweep(arguments: Sequence[str]) -> bool:
    """Tell whether a command has `-m`, or chooses a file of the user's that sets `hydra.mode`."""
    if any(argument in MULTIRUN for argument in arguments):
        return True
    with suppress(InputError):  # the run itself then says what is wrong
        command = read_command(with_choices_listed(arguments))
        if command.folder:
            return Composer(command._replace(arguments=command.choices)).is_multirun()
    return False


def read_request(arguments: Sequence[str]) -> Request:
    """Check a sweep's command, and complete it from the files that it names."""
    if under_torchrun():
        raise InputError("torchrun makes one run of several processes. Run a sweep without it.")
    command, config_name = _read(arguments)
    check_installed(command.arguments)
    typed = _by_key(command.arguments)
    if "hydra.run.dir" in typed:
        warn("hydra.run.dir has no effect on a sweep. Give it hydra.sweep.dir=PATH.")
    if f":{_NO_PASSWORD}@" in typed.get("hydra.sweeper.storage", ""):
        raise InputError("A sweep stores no password. Give hydra.sweeper.storage=URL again.")
    if "repeat" in typed:  # the jobs' configs then come from that run, and from no file
        command = command._replace(arguments=[t for k, t in typed.items() if _is_for_hydra(k)])
    composer = Composer(command, config_name)
    settings = composer.settings()
    if "repeat" in typed and (settings.search or settings.names_jobs):
        raise InputError("repeat= goes with a grid, and with rlgrad's own names for its folders.")
    has_ranges = any(is_swept(text) for key, text in typed.items() if key != "seed")
    implied = []  # by what a file has chosen, as much as by the command line
    if settings.search and not (has_ranges or settings.params or "search" in typed):
        implied.append("search=${algo}")
    if settings.launcher == "submitit_slurm" and SLURM_SETTINGS not in command.arguments:
        implied.append(SLURM_SETTINGS)
    if implied:
        composer = Composer(command._replace(arguments=command.arguments + implied), config_name)
        settings = composer.settings()
    if "search" in typed and not settings.search:
        raise InputError(f"search= needs {SEARCH}. Add that.")

    own = [f"--config-dir={command.folder}"] if command.folder else []
    given = _by_key(_read([*own, *settings.params])[0].arguments) | typed
    given.pop("search", None)
    overrides = {key: text for key, text in given.items() if not _is_for_hydra(key)}
    for_hydra = {key: text for key, text in given.items() if _is_for_hydra(key)}
    if config_name != "config":
        for_hydra["--config-name"] = f"--config-name={config_name}"
    named = [key for key, text in overrides.items() if is_swept(text)]
    request = Request(composer, settings, command.folder, overrides, for_hydra, named)
    _check(request)
    return request


def grown_request(
    folder: Path, stored: Sequence[str], arguments: Sequence[str], default_env: str
) -> Request:
    """Return the stored sweep with these arguments in place of its own of the same keys.

    The request's jobs have only the new values of those keys, and it stores the old ones too.
    """
    has_own_folder = any(key_of(argument) in ("--config-dir", "-cd") for argument in arguments)
    own = [] if has_own_folder else [a for a in stored if a.startswith("--config-dir=")]
    command, config_name = _read([*own, *arguments])
    old = _by_key([a for a in stored if not a.startswith("--config-dir=")])
    old = {key: text for key, text in old.items() if key not in _NOT_STORED}
    new = _by_key(command.arguments)
    if "hydra.sweep.dir" in new:
        raise InputError("A sweep goes on in its own folder. Leave out hydra.sweep.dir.")
    if "hydra/launcher" in new and new["hydra/launcher"] != old.get("hydra/launcher"):
        old = {key: text for key, text in old.items() if not key.startswith("hydra.launcher.")}
    # `env=CartPole-v1` stands for two keys, and a later `env=pendulum` replaces both.
    old_envs = _short_env(old) or f"env={default_env}"
    is_other_env = "env" in new and new["env"] != old.get("env")
    if is_other_env:
        old = {key: text for key, text in old.items() if key not in _ENV_KEYS}
    for key, text in new.items():  # an option that needed a + then needs one now
        if old.get(key, "").startswith("+") and not text.startswith(("+", "~")):
            new[key] = f"++{text}"
    flags = [f"--config-dir={command.folder}"] if command.folder else []
    if config_name != "config":
        flags.append(f"--config-name={config_name}")
    where = "hydra.sweep.dir=" + quoted(str(folder)).replace("${", "\\${")
    request = read_request([*(old | new).values(), *flags, where])

    for key in new.keys() & request.overrides.keys():
        if key in old and _is_an_axis(key, request) and not new[key].startswith("~"):
            request.added[key] = joined([old[key], new[key]])
    if is_other_env and not request.settings.search:
        with suppress(InputError):  # some environments cannot share a list
            envs = joined([old_envs, str(_short_env(new))])
            read_command([*flags, envs])
            request.added |= dict.fromkeys(_ENV_KEYS, "") | {"env": envs}
    if request.settings.search and "seed" in request.added:  # a trial's score is over all of them
        request.overrides["seed"] = request.added["seed"]
    varied = {key for key, text in request.added.items() if text and is_swept(text)}
    varied |= {key for key in new.keys() - old.keys() if _is_an_axis(key, request)}
    request.named = [key for key in request.overrides if key in varied or key in request.named]
    return request


def remember_earlier_values(request: Request, stored: Sequence[str]) -> None:
    """Let a repeated command store the values that earlier ones gave to its swept keys, too."""
    for key, text in _by_key(stored).items():
        is_shared = key in request.overrides and (is_swept(text) or key in request.named)
        if is_shared and _is_an_axis(key, request) and not is_interval(text):
            request.added[key] = joined([text, request.overrides[key]])


def remember_default_values(request: Request, jobs: Sequence[Job]) -> None:
    """Let a key that has just been given values keep the default that earlier jobs have, too.

    After `algo=a2c` was added to a sweep of the default algorithm, new seeds then go to both.
    """
    for key in set(request.named) - request.added.keys():
        values = [job.choices.get(key, job.settings.get(key)) for job in jobs if job.settings]
        is_plain = values and isinstance(values[0], str | int | float | list)
        is_plain = is_plain and _is_an_axis(key, request) and not request.settings.search
        if is_plain and values == values[:1] * len(values) and not variables_in(values[0]):
            default = as_overrides(({key: values[0]},), for_hydra=False)
            request.added[key] = joined([*default, request.overrides[key]])


def without_password(argument: str) -> str:
    """Return an argument as it may be stored."""
    if key_of(argument) != "hydra.sweeper.storage":
        return argument
    return _PASSWORD.sub(rf"\1{_NO_PASSWORD}\2", argument)


def _short_env(overrides: dict[str, str]) -> str | None:
    """The one override that names these overrides' environments, such as `env=CartPole-v1`."""
    for choice, key in (("env=gym", "env.id"), ("env=atari", "env.game")):
        if overrides.get("env") == choice and key in overrides:
            short = f"env={overrides[key].partition('=')[2]}"
            with suppress(InputError):
                if read_command([short]).arguments[0] == choice:
                    return short
    return overrides.get("env")


def _is_an_axis(key: str, request: Request) -> bool:
    """Whether another value of this key adds jobs, instead of changing those that there are."""
    if _is_for_hydra(key) or key == "repeat" or (request.settings.search and key != "seed"):
        return False
    return key in request.named or (key != "device" and decides_result(declared_key(key)))


def _read(arguments: Sequence[str]) -> tuple[Command, str]:
    """The command's overrides, and the name of its primary config."""
    command = read_command(with_choices_listed(arguments))
    config_name = "config"
    overrides = []
    remaining = iter(command.arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        if flag in ("--config-name", "-cn"):
            config_name = value if equals else next(remaining, "")
        elif argument in MULTIRUN:
            continue
        elif argument.startswith("-"):
            raise InputError(f"{flag} does not go with a sweep. Leave it out, or see --help.")
        else:
            overrides.append(argument)
    overrides = list(dict.fromkeys(with_launcher_settings(overrides)))
    return command._replace(arguments=overrides), config_name


def _by_key(overrides: Sequence[str]) -> dict[str, str]:
    return {key_of(override): override for override in overrides}


def _is_for_hydra(key: str) -> bool:
    return key.startswith(("hydra.", "hydra/", "-"))


def _check(request: Request) -> None:
    settings = request.settings
    if settings.launcher not in (*LOCAL_LAUNCHERS, *SUBMITIT_LAUNCHERS):
        raise InputError(
            f"rlgrad cannot use hydra/launcher={settings.launcher}. Leave it out to use this "
            "machine, or give submitit_slurm."
        )
    swept = request.swept
    if settings.search:
        check_installed([SEARCH])
        if "seed" in swept and is_interval(swept["seed"]):
            raise InputError(f"{swept['seed']} should list the seeds, such as seed=0,1,2.")
        swept = {key: text for key, text in swept.items() if key == "seed"}
    jobs = math.prod(map(count_values, swept.values()))
    if jobs > _MAX_JOBS:
        raise InputError(
            f"That sweep has {jobs:,} jobs, and the limit is {_MAX_JOBS:,}. Sweep fewer values."
        )
    for text in swept.values():
        if not count_values(text):
            raise InputError(f"{text} has no values. A range ends before its second number.")
