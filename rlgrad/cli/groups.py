"""The bundled config files."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries `conf/` inside the package; a checkout has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("algo", "env", "network", "optimizer", "device")


def choices(group: str) -> dict[str, str]:
    """Each choice of a group, with the comment on the first line of its file."""
    return {
        path.stem: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for path in sorted((CONF / group).glob("*.yaml"))
    }
