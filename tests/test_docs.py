import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_its_file_heading_or_line(page):
    """A link to a line has some of that line's text as its title."""
    links = re.findall(r'\]\((?!http)([^ )#]*)(?:#([^ )]+))?(?: "([^"]+)")?\)', page.read_text())
    for path, anchor, title in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        if title:
            lines = enumerate(target.read_text().splitlines(), start=1)
            assert anchor in [f"L{number}" for number, line in lines if title in line], title
        elif anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path
