"""Reads the manual's Markdown, so that tests can hold it to the code."""

import re
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
PAGE_PATHS = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Markdown:
    """A page of the manual, or one section of it."""

    def __init__(self, path, text):
        self.path = path
        self.text = text
        self.prose = CODE_BLOCK.sub("", text)

    def blocks(self, *languages):
        """The code blocks in these languages, in order."""
        return [code for language, code in CODE_BLOCK.findall(self.text) if language in languages]

    def code_spans(self):
        return re.findall(r"`([^`]+)`", self.prose)

    def headings(self):
        return re.findall(r"^#+ (.+)$", self.prose, re.MULTILINE)

    def section(self, heading):
        """The text under a heading, up to the next heading of the same or a higher level."""
        start = re.search(rf"^(#+) {re.escape(heading)}$", self.text, re.MULTILINE)
        assert start, f"{self.path.name} has no heading {heading!r}"
        rest = self.text[start.end() :]
        level = len(start[1])
        return Markdown(self.path, re.split(rf"^#{{2,{level}}} ", rest, flags=re.MULTILINE)[0])

    def rows(self, first_column):
        """The rows of every table whose first column has this head. A row maps each column's head to its cell."""
        rows = []
        for table in re.findall(r"(?:^\|.*\n)+", self.prose, re.MULTILINE):
            head_line, _, *lines = table.splitlines()
            heads = _cells(head_line)
            if heads[0] == first_column:
                rows += [dict(zip(heads, _cells(line), strict=True)) for line in lines]
        return rows

    def names(self, first_column):
        """The code spans in the first column of those tables."""
        return [name for row in self.rows(first_column) for name in re.findall(r"`([^`]+)`", row[first_column])]


def _cells(line):
    return [cell.strip() for cell in line.split("|")[1:-1]]


def _read(path):
    return Markdown(path, path.read_text(encoding="utf-8"))


@pytest.fixture(scope="session")
def manual():
    """Every page, by its file name."""
    return {path.name: _read(path) for path in PAGE_PATHS}


@pytest.fixture(params=[path.name for path in PAGE_PATHS])
def page(request, manual):
    """Each page in turn."""
    return manual[request.param]
