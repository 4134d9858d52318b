"""Values from the environment, which a config stores as references: `${oc.env:TOKEN}@3fa9c2d1`.

The digits are a slow digest of the value, which tells apart runs that differ in it. Text without
them is no reference. `${oc.decode:...}` around the whole text makes it a number or a list.
"""

import hashlib
import os
import re
from functools import cache
from typing import Any

from rlgrad.config.scalars import parse_value
from rlgrad.errors import InputError
from rlgrad.system.redaction import Secrets

_TYPED = re.compile(r"\$\{oc\.env:([^{},]+)\}")
_STORED = re.compile(rf"({_TYPED.pattern})@([0-9a-f]{{8}})")
_DECODED = re.compile(r"\$\{oc\.decode:(.*)\}", re.DOTALL)


def variables_in(stored: Any) -> dict[str, str]:
    """Return the digest of each variable that a value refers to, at any depth."""
    return {name: digest for _, name, digest in _STORED.findall(str(stored))}


def typed_variables(value: Any) -> set[str]:
    """Return the name in each `${oc.env:NAME}` of a value whose variable is set."""
    return os.environ.keys() & _TYPED.findall(str(value))


def read_variable(name: str) -> str:
    """Return an environment variable's value. Raises `InputError` if it is not set."""
    if name not in os.environ:
        raise InputError(f"The config needs the environment variable {name}. Set it and try again.")
    return os.environ[name]


@cache
def digest_of(name: str, value: str) -> str:
    """Return eight digits that identify a value. One guess at it costs 32 MB of memory."""
    # The salt is fixed, since separate runs must agree.
    secret = os.fsencode(value)
    return hashlib.scrypt(secret, salt=name.encode(), n=2**15, r=8, p=1, maxmem=2**26).hex()[:8]


def with_digests(text: str) -> str:
    """Turn each `${oc.env:NAME}` into a reference."""
    return _TYPED.sub(
        lambda found: f"{found[0]}@{digest_of(found[1], read_variable(found[1]))}",
        without_digests(text),
    )


def without_digests(text: str) -> str:
    """Turn each reference back into what a user types."""
    return _STORED.sub(r"\1", text)


def resolved(stored: Any) -> Any:
    """Return the value with each reference replaced by its variable's value."""
    if not variables_in(stored):
        return stored
    if isinstance(stored, dict):
        return {name: resolved(item) for name, item in stored.items()}
    if not isinstance(stored, str):
        return list(map(resolved, stored))
    decoded = _DECODED.fullmatch(stored)
    text = _STORED.sub(lambda found: read_variable(found[2]), decoded[1] if decoded else stored)
    return parse_value(text) if decoded else _at_home(text)


def _at_home(text: str) -> str:
    return os.path.expanduser(text) if text.startswith("~/") else text


def secrets_in(stored: Any, key: str = "") -> Secrets:
    """Return the secrets of the references in a value, for those variables that are set."""
    secrets = Secrets()
    variables = variables_in(stored)
    for name in variables.keys() & os.environ.keys():
        secrets.add(os.environ[name], f"${{oc.env:{name}}}")
    if not variables:
        return secrets
    if isinstance(stored, dict):
        for name, item in stored.items():
            secrets.update(secrets_in(item, str(name)))
    elif not isinstance(stored, str):
        for item in stored:
            secrets.update(secrets_in(item))
    elif variables.keys() <= os.environ.keys():  # the whole value, as a message names it
        secrets.add(str(resolved(stored)), without_digests(stored), key)
    return secrets


def stored_form(value: Any, masked: Any, key: str = "") -> Any:
    """Return `value` with references. `masked` is the same, with each `${oc.env:NAME}` left in."""
    if isinstance(value, dict) and isinstance(masked, dict):
        return {name: stored_form(item, masked.get(name), name) for name, item in value.items()}
    if isinstance(value, list) and isinstance(masked, list):
        return [stored_form(*pair, key) for pair in zip(value, masked, strict=True)]
    if masked == value or not _TYPED.search(str(masked)):
        return value
    text = with_digests(str(masked))
    for form in (text, f"${{oc.decode:{text}}}"):
        if repr(resolved(form)) == repr(value):
            return form
    raise InputError(f"{key} cannot be stored as a reference. Use a plain ${{oc.env:NAME}} in it.")
