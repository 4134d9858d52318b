"""A digest of the Python code behind a name, found by reading files and never by importing them.

It covers the named definition, those that it uses, and whatever their modules do on import.
Comments, docstrings, layout and unused definitions do not count.
"""

import ast
import hashlib
import inspect
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple

DIGITS = 8
# A summary gives their versions instead.
_LIBRARIES = {"ale_py", "gymnasium", "numpy", "rlgrad", "torch"}
_EVERYTHING = "*"
# Code that uses one of these may reach any definition of its module without naming it.
_REFLECTION = {"globals", "eval", "exec", "modules", "__subclasses__", "__init_subclass__"}
_ENTRY_POINT = re.compile(r"[\w.]+:\w+")  # as Gymnasium's `register` takes it
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _Statement(NamedTuple):
    text: str
    defines: frozenset[str]  # empty if it counts whether or not it is used
    uses: frozenset[str]
    imports: tuple[tuple[str, str], ...]  # each a module, and a name in it


def source_digest(things: Iterable[Any]) -> str | None:
    """Return the digest of these dotted names and objects, or None if none is the user's code."""
    reader = _Reader()
    for thing in things:
        if isinstance(thing, str):
            reader.add_name(thing)
        else:
            reader.add_object(thing)
    texts = sorted(filter(None, reader.texts))
    if not texts:
        return None
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:DIGITS]


class _Reader:
    """Collects the texts of the statements that some names lead to."""

    def __init__(self) -> None:
        self.texts: set[str] = set()
        self._packages: set[str] = set()  # named ones, which count even if they are installed
        self._seen: set[tuple[str, str]] = set()
        self._modules: dict[str, list[_Statement]] = {}

    def add_name(self, dotted: str) -> None:
        module, colon, name = dotted.partition(":")
        while not colon and "." in module and not _find_module(module):
            module, _, name = module.rpartition(".")
        self._packages.add(module.partition(".")[0])
        self._follow(module, name.partition(".")[0] or _EVERYTHING)

    def add_object(self, thing: Any) -> None:
        if isinstance(thing, partial):
            self.add_object(thing.func)
        elif not (inspect.isclass(thing) or inspect.isroutine(thing)):
            self.add_object(type(thing))
            for inner in getattr(thing, "__dict__", {}).values():
                if hasattr(type(inner), "unwrapped") and not self._has_seen(inner):
                    self.add_object(inner)  # the environment inside a wrapper
        elif "<" not in thing.__qualname__ and self._statements(thing.__module__):
            self.add_name(f"{thing.__module__}:{thing.__qualname__}")
        elif not _is_library(thing.__module__):  # a lambda, a local class, or one in a notebook
            self._add_loose(thing)

    def _has_seen(self, thing: object) -> bool:
        key = ("", str(id(thing)))
        is_seen = key in self._seen
        self._seen.add(key)
        return is_seen

    def _add_loose(self, thing: Any) -> None:
        members = vars(thing).values() if inspect.isclass(thing) else [thing]
        for function in filter(inspect.isfunction, members):
            with suppress(OSError, SyntaxError):
                if function.__name__ != "<lambda>":  # whose line also holds the run's settings
                    source = textwrap.dedent(inspect.getsource(function))
                    self.texts.add(_as_text(ast.parse(source)))
            for name in function.__code__.co_names:
                used = function.__globals__.get(name)
                if inspect.ismodule(used):
                    self._follow(used.__name__, _EVERYTHING)
                elif (inspect.isclass(used) or inspect.isfunction(used)) and not self._has_seen(
                    used
                ):
                    self.add_object(used)
        for base in getattr(thing, "__bases__", ()):
            self.add_object(base)

    def _follow(self, module: str, name: str) -> None:
        waiting = [(module, ""), (module, name)]
        while waiting:
            module, name = wanted = waiting.pop()
            if wanted in self._seen:
                continue
            self._seen.add(wanted)
            for statement in self._statements(module):
                if _is_wanted(statement, name):
                    self.texts.add(statement.text)
                    waiting += [(module, used) for used in statement.uses]
                    waiting += statement.imports
                    waiting += [(imported, "") for imported, _ in statement.imports]

    def _statements(self, module: str) -> list[_Statement]:
        if module == "__main__":
            file = getattr(sys.modules.get(module), "__file__", None)
            return _read_module(file, "", is_script=True) if file else []
        if module not in self._modules:
            self._modules[module] = []
            spec = None if _is_library(module) else _find_module(module)
            if spec and spec.origin and spec.has_location:
                is_installed = {"site-packages", "dist-packages"} & set(Path(spec.origin).parts)
                if not is_installed or module.partition(".")[0] in self._packages:
                    self._modules[module] = _read_module(spec.origin, spec.parent or "")
        return self._modules[module]


def _is_wanted(statement: _Statement, name: str) -> bool:
    """The empty name asks for what a module does on import."""
    if name == _EVERYTHING:
        return True
    return name in statement.defines if name else not statement.defines


def _is_library(module: str | None) -> bool:
    package = (module or "builtins").partition(".")[0]
    return package in _LIBRARIES or (package in sys.stdlib_module_names and package != "__main__")


def _find_module(name: str) -> ModuleSpec | None:
    """Unlike `find_spec` on a dotted name, this imports no parent package."""
    parent, _, last = name.rpartition(".")
    with suppress(ImportError, ValueError, KeyError):
        if not parent:
            return find_spec(name) or PathFinder.find_spec(name, [os.getcwd()])
        outer = _find_module(parent)
        folders = list(outer.submodule_search_locations or ()) if outer else []
        # By its last part alone, since a namespace package would look for its imported parent.
        if spec := PathFinder.find_spec(last, folders):
            inner = spec.submodule_search_locations
            spec.submodule_search_locations = None if inner is None else list(inner)
            spec.name = name
            return spec
    return None


def _read_module(file: str, package: str, is_script: bool = False) -> list[_Statement]:
    try:
        content = Path(file).read_bytes()
    except OSError:
        return []
    return _parse_module(content, package, is_script)


@lru_cache(maxsize=256)
def _parse_module(content: bytes, package: str, is_script: bool) -> list[_Statement]:
    try:
        body = ast.parse(content).body
    except (SyntaxError, ValueError):  # a compiled extension counts as a whole
        return [_Statement(hashlib.sha256(content).hexdigest(), frozenset(), frozenset(), ())]
    statements: list[_Statement] = []
    for node in body:
        if _is_docstring(node) or (isinstance(node, ast.If) and "__main__" in ast.dump(node.test)):
            continue
        if isinstance(node, ast.Import | ast.ImportFrom):
            statements += _import_statements(node, package, is_script)
            continue
        names = _defined_names(node)
        # The rest of a script holds the run's settings, which its config already has.
        if is_script and not (isinstance(node, _DEFINITIONS) or any(map(str.isupper, names))):
            continue
        if not is_script and _has_effects(node):
            names = frozenset()
        imports = tuple(_imports_within(node, package))
        statements.append(_Statement(_as_text(node), names, _used_names(node), imports))
    return statements


def _import_statements(
    node: ast.Import | ast.ImportFrom, package: str, is_script: bool
) -> Iterator[_Statement]:
    for alias in node.names:
        imports = tuple(_imported(node, alias, package))
        name = alias.asname or alias.name.partition(".")[0]
        names = frozenset() if name == _EVERYTHING else frozenset([name])
        yield _Statement(f"{name} {imports}", names, frozenset(), imports)
        if not is_script:  # even an unused import runs that module
            modules = tuple((module, "") for module, _ in imports)
            yield _Statement("", frozenset(), frozenset(), modules)


def _imported(
    node: ast.Import | ast.ImportFrom, alias: ast.alias, package: str
) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.Import):
        yield alias.name, _EVERYTHING
        return
    with suppress(ImportError):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield module, alias.name
        yield f"{module}.{alias.name}", _EVERYTHING  # the name may be a module of that package


def _imports_within(statement: ast.stmt, package: str) -> Iterator[tuple[str, str]]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield from _imported(node, alias, package)
        elif isinstance(node, ast.Constant) and _ENTRY_POINT.fullmatch(str(node.value)):
            module, _, name = str(node.value).partition(":")
            yield module, name


def _defined_names(node: ast.stmt) -> frozenset[str]:
    if isinstance(node, _DEFINITIONS):
        return frozenset([node.name])
    targets: list[Any] = []
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AnnAssign):
        targets = [node.target]
    if all(isinstance(target, ast.Name) for target in targets):
        return frozenset(target.id for target in targets)
    return frozenset()


def _has_effects(node: ast.stmt) -> bool:
    """Whether a definition may matter although nothing names it, as a registered class does."""
    if isinstance(node, _DEFINITIONS):
        decorators = map(ast.unparse, node.decorator_list)
        return not all(re.search(r"dataclass|cache|^torch\.", text) for text in decorators)
    return any(isinstance(inner, ast.Call) for inner in ast.walk(node))


def _used_names(statement: ast.stmt) -> frozenset[str]:
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and node.attr in ("modules", "__subclasses__"):
            names.add(node.attr)
        elif isinstance(node, ast.FunctionDef) and node.name in _REFLECTION - {"eval"}:
            names.add(node.name)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]*:\w+", str(node.value)):
            names.add(str(node.value).partition(":")[2])  # as in f"{__name__}:Maze"
    return frozenset([_EVERYTHING] if names & _REFLECTION else names)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _as_text(node: Any) -> str:
    """Like `ast.dump`, but without docstrings, and the same in every version of Python."""
    if isinstance(node, list):
        items = (item for item in node if not (_is_docstring(item) or isinstance(item, ast.Pass)))
        return ",".join(map(_as_text, items))
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = ((name, _as_text(value)) for name, value in ast.iter_fields(node) if value is not None)
    return f"{type(node).__name__}({' '.join(f'{name}={text}' for name, text in fields if text)})"
