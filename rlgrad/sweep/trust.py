"""Which stored arguments a sweep may pass to Hydra again. They could be anyone's."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rlgrad.errors import InputError
from rlgrad.runs.trust_records import record_path

_HARMLESS_FOR_HYDRA = re.compile(
    r"\+*hydra(/(launcher|sweeper|sweeper/sampler|engine)|\.(mode|launcher\.n_jobs)"
    r"|\.sweeper\.(n_trials|n_jobs|direction|pruner|study_name|sampler\.seed))=[][\w-]*"
)
_MAY_NAME_CODE = re.compile(r"^-|^[+~]*hydra|\$\{|_target_|wrappers|callbacks|policy\s*[=:]|id=.*:")


def unknown_arguments(arguments: Sequence[str]) -> list[str]:
    """Return those arguments that may run code, and that this user has not swept with before."""
    return [a for a in arguments if _may_run_code(a) and not _record_of(a).exists()]


def check_arguments(arguments: Sequence[str], folder: Path) -> None:
    """Raise `InputError` if a sweep's stored arguments may run someone else's code."""
    if unknown := unknown_arguments(arguments):
        raise InputError(
            f"The sweep in {folder} may run code from outside rlgrad: "
            f"{', '.join(map(repr, unknown))}. If you trust it, add --trust."
        )


def remember_arguments(arguments: Sequence[str]) -> None:
    """Note that this user has chosen to sweep with these arguments."""
    for record in map(_record_of, filter(_may_run_code, arguments)):
        with suppress(OSError):  # the sweep then needs --trust later, which costs it nothing
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()


def _may_run_code(argument: str) -> bool:
    if re.match(r"hydra\.(sweep|run)\.dir=", argument):  # which a sweep that goes on replaces
        return False
    return bool(_MAY_NAME_CODE.search(argument)) and not _HARMLESS_FOR_HYDRA.fullmatch(argument)


def _record_of(argument: str) -> Path:
    return record_path(os.fsencode(argument))
