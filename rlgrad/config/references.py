"""Values from the environment, which a config stores as references: `${oc.env:TOKEN}@3fa9c2d1`.

The digits are a slow digest of the value, which tells apart runs that differ in it. Text without
them is no reference. `${oc.decode:...}` around the whole text makes it a number or a list.
"""

import hashlib
import os
import re
from functools import cache
from typing import Any

from rlgrad.errors import InputError
from rlgrad.system.text import conceal

_TYPED = re.compile(r"\$\{oc\.env:([^{},]+)\}")
_STORED = re.compile(rf"({_TYPED.pattern})@([0-9a-f]{{8}})")
_DECODED = re.compile(r"\$\{oc\.decode:(.*)\}", re.DOTALL)


def variables_in(stored: Any) -> dict[str, str]:
    """The digest of each variable that a value refers to, at any depth."""
    return {name: digest for _, name, digest in _STORED.findall(str(stored))}


def read_variable(name: str) -> str:
    """Return its value, which no message shows from then on."""
    if name not in os.environ:
        raise InputError(f"The config needs the environment variable {name}. Set it and try again.")
    conceal(os.environ[name], f"${{oc.env:{name}}}")
    return os.environ[name]


@cache
def digest_of(name: str, value: str) -> str:
    """The salt is fixed, since separate runs must agree. One guess costs 32 MB of memory."""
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


def resolved(stored: Any, key: str = "") -> Any:
    """Replace each reference by its variable's value. `key` is the name that messages give it."""
    if not variables_in(stored):
        return stored
    if isinstance(stored, dict):
        return {name: resolved(item, str(name)) for name, item in stored.items()}
    if not isinstance(stored, str):
        return [resolved(item) for item in stored]
    decoded = _DECODED.fullmatch(stored)
    value = _STORED.sub(lambda found: read_variable(found[2]), decoded[1] if decoded else stored)
    if decoded:
        from rlgrad.frontend.arguments import decode  # here, since few runs need Hydra for it

        value = decode(value)
    elif value.startswith("~/"):
        value = os.path.expanduser(value)
    conceal(str(value), without_digests(stored), key)
    return value


def stored_form(value: Any, masked: Any, key: str = "") -> Any:
    """`value` with references. `masked` is the same, but has `${oc.env:NAME}` for each variable."""
    if isinstance(value, dict) and isinstance(masked, dict):
        return {name: stored_form(item, masked.get(name), name) for name, item in value.items()}
    if isinstance(value, list) and isinstance(masked, list):
        return [stored_form(*pair, key) for pair in zip(value, masked, strict=True)]
    if masked == value or not _TYPED.search(str(masked)):
        return value
    text = with_digests(str(masked))
    for form in (text, f"${{oc.decode:{text}}}"):
        if repr(resolved(form, key)) == repr(value):
            return form
    raise InputError(f"{key} cannot be stored as a reference. Use a plain ${{oc.env:NAME}} in it.")
