"""The bundled config files."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries `conf/` inside the package; a checkout has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("algo", "env", "network", "optimizer", "device", "experiment")


def choices(group: str) -> dict[str, str]:
    """Each choice of a group, with the first line of its file's opening comment."""
    return {path.stem: _about(path) for path in sorted((CONF / group).glob("*.yaml"))}


def _about(path: Path) -> str:
    text = path.read_text(encoding="utf-8").removeprefix("# @package _global_\n")
    return text.partition("\n")[0].removeprefix("# ")
