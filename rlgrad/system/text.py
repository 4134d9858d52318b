"""Numbers and tables for a person to read."""

from collections.abc import Sequence


def number(value: float | None) -> str:
    """Four significant digits, but every digit before the point."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def printable(text: str) -> str:
    """Without the control characters by which a name could command a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are aligned to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = ["<" if column < left else ">" for column in range(len(widths))]
    return "\n".join(
        printable("  ".join(map("{:{}{}}".format, row, aligns, widths))).rstrip() for row in rows
    )


def gigabytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB"
