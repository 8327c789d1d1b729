"""Rows of text in aligned columns."""

from collections.abc import Collection, Sequence


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> str:
    """The columns in `left` are words, and the others numbers."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    aligned = (
        [cell.ljust(widths[index]) if index in left else cell.rjust(widths[index]) for index, cell in enumerate(row)]
        for row in (header, *rows)
    )
    return "\n".join("  ".join(cells).rstrip() for cells in aligned)


def setting_text(value: object) -> str:
    """A setting's value, short enough for a legend or a cell."""
    text = str(value).lower() if isinstance(value, bool) else f"{value:.4g}" if isinstance(value, float) else str(value)
    text = " ".join(text.split())
    return text if len(text) <= 40 else f"{text[:18]}...{text[-19:]}"


def setting_name(key: str) -> str:
    """A dotted key without the table that goes without saying."""
    return key.removeprefix("optimizer.").removeprefix("env_args.")
