"""docs/reference.md is what the code says today."""

import re
import runpy
from pathlib import Path

from rlgrad.config.keys import SCHEMA_FIELDS

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference.md"


def test_the_reference_is_current():
    made = runpy.run_path(str(ROOT / "scripts" / "make_reference.py"))["reference"]()
    is_current = PAGE.read_text(encoding="utf-8") == made
    assert is_current, "docs/reference.md is out of date. Run: python scripts/make_reference.py"


def test_the_reference_has_every_key_of_the_schema():
    listed = re.findall(r"^\| `([\w.]+)` \|", PAGE.read_text(encoding="utf-8"), re.MULTILINE)
    assert {key for key in SCHEMA_FIELDS if not key.endswith(".target")} <= set(listed)
