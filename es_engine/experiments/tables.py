"""Text tables, and settings as short text for a table's cells or a figure's labels."""

from collections.abc import Sequence

from es_engine.storage.tags import untagged
from es_engine.training.config.schema import OPTION

_LONGEST_SETTING = 40  # characters


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]], word_columns: int) -> str:
    """The first `word_columns` are aligned to the left. The others hold numbers, and are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = []
    for row in [header, *rows]:
        cells = []
        for column, cell in enumerate(row):
            align = cell.ljust if column < word_columns else cell.rjust
            cells.append(align(widths[column]))
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def setting_text(value: object) -> str:
    """A setting's value on one short line. A long one loses its middle."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.4g}"
    text = " ".join(str(untagged(value)).split())
    if len(text) > _LONGEST_SETTING:
        return f"{text[:18]}...{text[-19:]}"
    return text


def setting_name(key: str) -> str:
    """A short name for a dotted key, such as `sigma` for `optimizer.sigma`."""
    return key.removeprefix(OPTION).removeprefix("env_args.")
