"""A fingerprint of the user's code and data behind an environment."""

import hashlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from rlgrad.envs.factory import EnvFactory
from rlgrad.envs.host.wrappers import layers

_LIBRARIES = {"ale_py", "builtins", "functools", "gymnasium", "rlgrad", "typing"}


def source_hash(env: gym.Env[Any, Any], factory: EnvFactory) -> str | None:
    """Of the modules that define and make it, the user's modules that those import, and
    the files that its arguments name.

    Of a main script only the definitions count, since the rest holds the run's settings.
    None if there is nothing of the kind.
    """
    make = factory.make.func if isinstance(factory.make, partial) else factory.make
    makers = [make, *(wrapper for wrapper, _ in factory.wrappers)]
    classes = [kind for layer in layers(env) for kind in type(layer).__mro__]
    roots = [thing for thing in (*classes, *makers) if _package(thing) not in _LIBRARIES]
    packages = set(map(_package, roots))
    arguments = [factory.arguments, factory.reset_options, [o for _, o in factory.wrappers]]
    texts = set(_file_digests(arguments))
    for thing in _with_imports(roots, packages):
        with suppress(OSError, TypeError):  # such as a class in a notebook
            texts.add(inspect.getsource(thing))
    return hashlib.sha256("".join(sorted(texts)).encode()).hexdigest()[:12] if texts else None


def _file_digests(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _file_digests(inner)
    elif isinstance(value, str | Path) and os.path.isfile(value):
        with suppress(OSError), open(value, "rb") as file:
            yield hashlib.file_digest(file, "sha256").hexdigest()


def _with_imports(waiting: list[Any], packages: set[str]) -> Iterator[Any]:
    seen = set()
    while waiting:
        thing = waiting.pop()
        module = sys.modules.get(_module_name(thing))
        if _package(thing) == "__main__":
            yield thing
        elif module and module not in seen and (_package(module) in packages or _is_own(module)):
            seen.add(module)
            waiting += vars(module).values()
            yield module


def _is_own(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    if not file or _package(module) in _LIBRARIES:
        return False
    is_installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not is_installed and not Path(file).is_relative_to(sysconfig.get_path("stdlib"))


def _module_name(thing: Any) -> str:
    if isinstance(thing, ModuleType):
        return thing.__name__
    return str((thing if inspect.isfunction(thing) or inspect.isclass(thing) else int).__module__)


def _package(thing: Any) -> str:
    return _module_name(thing).partition(".")[0]
