"""The bundled files in `conf/`."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries `conf/` inside the package; a checkout has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("algo", "env", "network", "optimizer", "device", "experiment")


def choices(group: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((CONF / group).glob("*.yaml"))}


@cache
def bundled_values(group: str) -> list[dict[str, Any]]:
    return [yaml.safe_load(path.read_bytes()) or {} for path in choices(group).values()]
