"""Figures in one style, drawn without a display and without touching pyplot's state."""

import contextlib
import io
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError, require
from es_engine.storage import atomic_write

FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999933")  # colour-blind safe
GREY = "#777777"

_STYLE = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "figure.titlesize": 10,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "text.parse_math": False,  # a dollar sign in a setting is a dollar sign
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "savefig.dpi": 200,
}
_PANEL_INCHES = (3.2, 2.4)
_SOLE_INCHES = (5.5, 3.4)


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw and save within this block. The user's own Matplotlib settings hold again after it."""
    with require("matplotlib.style", "plot").context(["default", _STYLE]):
        yield


def panels(count: int) -> tuple[Any, list[Any]]:
    """A figure with so many axes, in rows of up to three."""
    from matplotlib.figure import Figure

    columns = 2 if count == 4 else min(count, 3) if count <= 12 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    width, height = _SOLE_INCHES if count == 1 else _PANEL_INCHES
    figure = Figure((columns * width, rows * height), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def legend_below(figure: Any, entries: dict[str, Any], title: str | None = None) -> None:
    """The figure grows to hold it, so that it neither hides a curve nor squeezes the panels."""
    width, height = figure.get_size_inches()
    inches = [0.6 + 0.068 * len(label) for label in entries]
    columns = len(entries) if sum(inches) < width else max(1, int(width / max(inches)))
    rows = math.ceil(len(entries) / columns) + bool(title)
    figure.set_size_inches(max(width, *inches), height + 0.18 * rows + 0.1)
    legend = figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, title=title)
    legend.get_title().set(color=GREY, size=7.5)


def number_ticks(axis: Any, counts: bool = False) -> None:
    """Ticks that need no offset or exponent beside the axis. `counts` are whole, and read 250k or 1.5M."""
    from matplotlib import ticker

    def text(value: float, _: object) -> str:
        size, letter = next((each for each in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= each[0]), (1, ""))
        written = f"{value / size:g}{letter}" if counts else f"{value:,.8g}"
        return written.replace("-", "−")

    if axis.get_scale() == "log":
        low, high = axis.get_view_interval()
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        axis.set_minor_formatter(ticker.NullFormatter())
    else:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=counts))
    axis.set_major_formatter(ticker.FuncFormatter(text))


def picture_path(out: str | os.PathLike[str]) -> Path:
    path = Path(out).expanduser()
    if path.suffix[1:].lower() not in FORMATS or os.path.isdir(path):
        raise UsageError(f"out must be a file that ends in .png, .pdf, .svg or .jpg, got {str(out)!r}")
    return path


def save(figure: Any, path: Path) -> None:
    """A viewer that watches the file never sees half a picture."""
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower())
    with contextlib.suppress(OSError):  # the write says what is wrong
        path.parent.mkdir(parents=True, exist_ok=True)
    atomic_write(path, content.getbuffer())
