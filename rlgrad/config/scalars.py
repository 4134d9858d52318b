"""Numbers and truth values as people spell them, such as 10k and off."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import yaml

_TRUTHS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_WORDS = {"none": None, "null": None, **_TRUTHS}
_NUMBER = re.compile(r"([+-]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)([km]?)")
_INTEGER = re.compile(r"[+-]?(0|[1-9](_?\d)*)")
_FLOAT = re.compile(r"[+-]?(inf|nan|(\d[\d_]*)?\.\d*(e[+-]?\d+)?|\d[\d_]*e[+-]?\d+)")
_CONSTANTS = {"true": True, "false": False, "null": None}
# A quoted text, or a dict's key up to its colon.
_QUOTED_OR_KEY = re.compile(r"""('[^']*'|"[^"]*")|([{,]\s*[\w.+-]+\s*:)""")
_FACTORS = {"": 1, "k": 1000, "m": 10**6}


def parse_scalar(text: str) -> Any:
    """Return the number, truth value or None that a text spells, or else the text."""
    word = text.strip().lower()
    if number := _NUMBER.fullmatch(word):
        value = Decimal(number[1]) * _FACTORS[number[2]]
        return int(value) if value == value.to_integral() else float(value)
    return _WORDS.get(word, text)


def parse_value(text: str) -> Any:
    """Return the scalar, list or dict that a text spells on a command line, or else the text.

    Unlike Hydra's `oc.decode`, this runs no `${...}` in it.
    """
    if not text.lstrip().startswith(("[", "{", "'", '"')):
        value = _literal(text.strip())
        return parse_scalar(text) if isinstance(value, str) else value
    if "{" in text:  # YAML needs a space after a key's colon, and Hydra's grammar does not
        text = _QUOTED_OR_KEY.sub(lambda found: found[1] or f"{found[2]} ", text)
    try:
        return _from_node(yaml.compose(text, yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError):
        return text


def _from_node(node: Any) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return list(map(_from_node, node.value))
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _from_node(value) for key, value in node.value}
    is_quoted = node.style is not None
    return node.value if is_quoted else _literal(node.value)


def _literal(text: str) -> Any:
    """Read a scalar as Hydra does. YAML would take `no` for false, and 1e-3 for text."""
    word = text.lower()
    if _INTEGER.fullmatch(word):
        return int(word)
    with suppress(ValueError):
        if _FLOAT.fullmatch(word):
            return float(word)
    return _CONSTANTS.get(word, text)
