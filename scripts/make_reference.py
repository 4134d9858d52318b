"""Writes docs/reference.md from the docstrings, the schema and the bundled YAML files.

python scripts/make_reference.py
"""

import ast
import inspect
import io
import json
import re
import textwrap
import tokenize
from collections.abc import Iterator
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from omegaconf import OmegaConf
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from rlgrad import load_agent
from rlgrad.algos import Algorithm
from rlgrad.config.components import import_named, options_schema
from rlgrad.config.keys import SCHEMA_FIELDS, choices, role_of
from rlgrad.config.schema import Config
from rlgrad.config.types import EVAL_MAY_CHANGE, RESUME_MAY_CHANGE
from rlgrad.training.callbacks import Run

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "reference.md"
PACKAGES = ("rlgrad", "rlgrad.algos")
# Users are handed these, and never make one.
HANDED_OUT = {
    "The `rollout` that an algorithm is given": get_type_hints(Algorithm.update)["rollout"],
    "The `learner` that an algorithm is given": get_type_hints(Algorithm.update)["learner"],
    "The agent that `load_agent` returns": get_type_hints(load_agent)["return"],
    "The `run` that a callback is given": Run,
}
# For each group, how many of its target's first parameters are rlgrad's to supply.
GROUPS = {"algo": 0, "network": 1, "env": 0, "optimizer": 1}
INTRODUCTION = """\
# Reference

Every [config key](#config-keys), the options of each [bundled choice](#bundled-choices), and the
[Python API](#python-api). [Configuration](configuration.md) says how to set a key.
`python scripts/make_reference.py` makes this page from the code.

## Config keys

Every run has these. A [bundled choice](#bundled-choices) or a [preset](configuration.md#presets)
may change a default, which `rlgrad-train --explain` shows. The column *Later* says whether
[resuming](resuming.md) or `rlgrad-eval` may change the key.
"""
_TYPE_NAMES = {"integer": "int", "number": "float", "string": "text", "boolean": "bool"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def reference() -> str:
    """Return the whole page."""
    blocks = [INTRODUCTION, *_sections("", Config)]
    blocks.append("## Bundled choices\n\nEach is a file in [`conf/`](../conf), with what it sets.")
    blocks += [_choice(group, path) for group in GROUPS for path in choices(group).values()]
    blocks.append(
        "## Python API\n\n`rlgrad` and `rlgrad.algos` export these. Other names may change."
    )
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            blocks += _api(f"`{package.__name__}.{name}`", getattr(package, name))
    for heading, kind in HANDED_OUT.items():
        blocks += _api(heading, kind, with_inherited=True)
    return "\n\n".join(block.strip() for block in blocks if block) + "\n"


def _sections(prefix: str, schema: Any) -> Iterator[str]:
    """Yield a table of a section's keys, and then those of the sections in it."""
    comments = _python_comments(schema)
    rows = []
    for name, field in schema.model_fields.items():
        key = prefix + name
        if key in SCHEMA_FIELDS and name != "target":
            meaning = comments.get(name, "")
            rows.append((f"`{key}`", _values(field), _default(field), _later(key), meaning))
    yield f"### `{prefix.rstrip('.')}`" if prefix else "### The top level"
    yield _docstring(schema) if prefix else ""
    yield _table(("Key", "Values", "Default", "Later", "Meaning"), rows)
    for name, field in schema.model_fields.items():
        if any(key.startswith(f"{prefix}{name}.") for key in SCHEMA_FIELDS if "target" not in key):
            yield from _sections(f"{prefix}{name}.", field.annotation)


def _later(key: str) -> str:
    roles = {"resume": RESUME_MAY_CHANGE, "eval": EVAL_MAY_CHANGE}
    return ", ".join(use for use, allowed in roles.items() if role_of(key) & allowed)


def _choice(group: str, path: Path) -> str:
    """Return a file's heading, and a table of what it sets and of its target's other options."""
    text = path.read_text(encoding="utf-8")
    values: Any = OmegaConf.to_container(OmegaConf.create(text))
    about = [text.partition("\n")[0].removeprefix("# ")]
    base = ""
    for entry in values.pop("defaults", ()):
        if isinstance(entry, str) and entry != "_self_":
            base = f"[`{group}={entry}`](#{group}{entry})"
            about.append(f"It builds on {base}.")
    fields = {}
    comments = _yaml_comments(text)
    target = values.get("_target_", "???")
    if target != "???":
        about.append(f"Its `_target_` is `{values.pop('_target_')}`.")
    if target.startswith("rlgrad."):
        fields = dict(options_schema(import_named(target), GROUPS[group]).model_fields)
        fields.pop("render_mode", None)
        fields.pop("num_envs", None)
        comments = _python_comments(import_named(target)) | comments
    rows = []
    for name in values | fields:
        key = f"{group}.{name}"
        field = fields.get(name) or SCHEMA_FIELDS.get(key)
        default = _as_typed(values[name]) if name in values else _default(fields[name])
        meaning = comments.get(name, "")
        if not meaning and key in SCHEMA_FIELDS:
            meaning = f"See [`{group}`](#{group})"
        elif not meaning and base:
            meaning = f"See {base}"
        rows.append((f"`{key}`", _values(field) if field else "", default, meaning))
    table = _table(("Key", "Values", "Default", "Meaning"), rows)
    return f"### `{group}={path.stem}`\n\n{' '.join(about)}\n\n{table}"


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [header, ("---",) * len(header), *rows] if rows else []
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _default(field: FieldInfo) -> str:
    return "" if field.is_required() else _as_typed(to_jsonable_python(field.default))


def _as_typed(value: Any) -> str:
    if value == "???":
        return "required"
    return f"`{value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}`"


def _values(field: FieldInfo) -> str:
    """Say in a few words what a field may hold."""
    return _describe(TypeAdapter(Annotated[field.annotation, field]).json_schema())


def _describe(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", ".join(map(_describe, schema["anyOf"]))
    if "const" in schema or "enum" in schema:
        return ", ".join(map(_as_typed, schema.get("enum") or [schema["const"]]))
    kind = schema.get("type", "`_target_`" if "$ref" in schema else "any")
    if "prefixItems" in schema:
        return f"[{', '.join(map(_describe, schema['prefixItems']))}]"
    if kind == "array":
        return f"list of {_describe(schema['items'])}"
    if kind == "object":
        inner = schema.get("additionalProperties")
        return f"dict of {_describe(inner)}" if isinstance(inner, dict) and inner else "dict"
    bounds = [f"{sign} {schema[name]:g}" for name, sign in _BOUNDS.items() if name in schema]
    name = "`null`" if kind == "null" else _TYPE_NAMES.get(kind, kind)
    return f"{name} {' and '.join(bounds)}".strip()


def _yaml_comments(text: str) -> dict[str, str]:
    """Return each key's comment: on the lines above it, beside it, and indented below it."""
    comments: dict[str, list[str]] = {}
    above: list[str] = []
    key = ""
    for line in text.splitlines():
        code, _, comment = line.partition("#")
        if found := re.match(r"(\w+):", code):
            comments[found[1]] = [*above, comment] if key else [comment]
            key = found[1]
            above = []
        elif line.startswith("#"):
            above.append(comment)
        elif key:
            comments[key].append(comment)
    joined = {key: " ".join(" ".join(parts).split()) for key, parts in comments.items()}
    return {key: comment for key, comment in joined.items() if comment}


def _python_comments(target: Any) -> dict[str, str]:
    """Return the comment above or beside each field or parameter, with inherited ones."""
    comments = {}
    for owner in reversed(_lineage(target)):
        source = _source(owner)
        tokens = tokenize.generate_tokens(io.StringIO(source).readline)
        by_line = {t.start[0]: t for t in tokens if t.type == tokenize.COMMENT}
        for name, node in _declarations(ast.parse(source).body[0]):
            first = node.lineno
            while first - 1 in by_line and by_line[first - 1].line.lstrip().startswith("#"):
                first -= 1
            texts = [by_line[n].string for n in range(first, node.end_lineno + 1) if n in by_line]
            # One that ends in a colon heads several declarations.
            texts = [text[1:].strip() for text in texts if not text.endswith(":")]
            if texts:
                comments[name] = " ".join(texts)
    return comments


def _declarations(definition: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(definition, ast.FunctionDef):
        for argument in (*definition.args.args, *definition.args.kwonlyargs):
            yield argument.arg, argument
        return
    for node in definition.body:
        if isinstance(node, ast.AnnAssign):
            yield ast.unparse(node.target), node
        elif isinstance(node, ast.FunctionDef) and node.name == "__init__":
            yield from _declarations(node)


def _lineage(target: Any) -> list[Any]:
    """Return a function, or a class and those of its bases that are rlgrad's."""
    return [x for x in getattr(target, "__mro__", [target]) if x.__module__.startswith("rlgrad.")]


def _source(target: Any) -> str:
    return textwrap.dedent(inspect.getsource(target))


def _docstring(target: Any) -> str:
    return ast.get_docstring(ast.parse(_source(target)).body[0]) or ""


def _api(heading: str, target: Any, with_inherited: bool = False) -> Iterator[str]:
    """Yield a function's signature and docstring, or those of a class and its methods."""
    definition = ast.parse(_source(target)).body[0]
    yield f"### {heading}"
    if isinstance(definition, ast.FunctionDef):
        yield f"```python\n{_signature(definition)}\n```"
    yield _docstring(target)
    if inspect.isclass(target) and issubclass(target, tuple):
        yield f"Its fields: {', '.join(f'`{name}`' for name in target._fields)}."
    if inspect.isclass(target):
        owners = _lineage(target) if with_inherited else [target]
        fields = _python_comments(target) if with_inherited and is_dataclass(target) else {}
        methods = {}
        for owner in reversed(owners):
            for node in ast.parse(_source(owner)).body[0].body:
                if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
                    methods[node.name] = node
        rows = [(f"`{_signature(m, with_types=False)}`", _summary(m)) for m in methods.values()]
        rows += [(f"`{name}`", comment) for name, comment in fields.items()]
        yield _table(("Member", "Meaning"), rows)


def _summary(method: ast.FunctionDef) -> str:
    return " ".join((ast.get_docstring(method) or "").split())


def _signature(function: ast.FunctionDef, with_types: bool = True) -> str:
    if any(ast.unparse(decorator).endswith("property") for decorator in function.decorator_list):
        return function.name
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg) and not with_types:
            node.annotation = None
    parameters = re.sub(r"^self(, )?", "", ast.unparse(function.args))
    result = f" -> {ast.unparse(function.returns)}" if with_types and function.returns else ""
    return f"{function.name}({parameters}){result}"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
