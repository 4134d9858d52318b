"""Numbers and truth values as people spell them, such as 10k and off."""

import re
from decimal import Decimal
from typing import Any

_TRUTHS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_WORDS = {"none": None, "null": None, **_TRUTHS}
_NUMBER = re.compile(r"([+-]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)([km]?)")
_FACTORS = {"": 1, "k": 1000, "m": 10**6}


def parse_scalar(text: str) -> Any:
    """The number, truth value or None that a text spells, such as 10k or off. Else the text."""
    word = text.strip().lower()
    if number := _NUMBER.fullmatch(word):
        value = Decimal(number[1]) * _FACTORS[number[2]]
        return int(value) if value == value.to_integral() else float(value)
    return _WORDS.get(word, text)
