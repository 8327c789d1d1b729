"""What all figures share: the style, the layout, the ticks and saving. It needs no display, and never uses pyplot."""

import contextlib
import io
import math
import os
from collections.abc import Iterator, Sized
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.errors import UsageError, require
from es_engine.storage import atomic_write

# Readers who are colour-blind can tell these apart.
BLUE = "#0072B2"
RED = "#D55E00"
PINK = "#CC79A7"
ORANGE = "#E69F00"
COLOURS = (BLUE, RED, "#009E73", PINK, ORANGE, "#56B4E9", "#000000", "#999933")
GREY = "#777777"
LOG_SCALE_RATIO = 100  # An axis is logarithmic if its largest value is over this many times its smallest.

_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")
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
    "text.parse_math": False,  # a dollar sign in a setting must not start a formula
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "savefig.dpi": 200,
}
_COUNT_SUFFIXES = {"G": 1e9, "M": 1e6, "k": 1e3}
_FEWEST_POINTS_WITHOUT_MARKERS = 10
_INNER_LEGEND_ROW = 0.12  # as a fraction of the panel's height

# Sizes in inches.
_PANEL_SIZE = (3.2, 2.4)
_SINGLE_PANEL_SIZE = (5.5, 3.4)
_LEGEND_SYMBOL_WIDTH = 0.6
_LEGEND_CHARACTER_WIDTH = 0.068
_LEGEND_ROW_HEIGHT = 0.18
_LEGEND_PADDING = 0.1


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw and save inside this block. After it, the user's own Matplotlib settings apply again."""
    with require("matplotlib.style", "plot").context(["default", _STYLE]):
        yield


def new_figure(panel_count: int, wide_first: bool = False) -> tuple[Any, list[Any]]:
    """A figure with a grid of panels, and the axes of each panel. A wide first panel takes the room of two."""
    from matplotlib.figure import Figure

    first_cells = 2 if wide_first else 1
    cells = first_cells + panel_count - 1
    columns = _grid_columns(cells)
    rows = math.ceil(cells / columns)
    width, height = _SINGLE_PANEL_SIZE if cells == 1 else _PANEL_SIZE
    figure = Figure((columns * width, rows * height), layout="constrained")
    places = [(1, first_cells), *range(first_cells + 1, cells + 1)]
    panels = [figure.add_subplot(rows, columns, place) for place in places]
    return figure, panels


def _grid_columns(panel_count: int) -> int:
    """Rows of up to three panels. Four panels, or more than twelve, make a square."""
    if panel_count == 4 or panel_count > 12:
        return math.ceil(math.sqrt(panel_count))
    return min(panel_count, 3)


def colours(count: int) -> list[Any]:
    """So many different colours."""
    from matplotlib import colormaps

    if count <= len(COLOURS):
        return list(COLOURS[:count])
    return list(colormaps["turbo"](np.linspace(0.03, 0.97, count)))


def marker_style(points: Sized) -> dict[str, Any]:
    """Keywords for `axes.plot`. A short curve gets markers, because a single point would draw no line."""
    if len(points) < _FEWEST_POINTS_WITHOUT_MARKERS:
        return {"marker": "o", "markersize": 2.5}
    return {}


def legend_below(figure: Any, artists_by_label: dict[str, Any], title: str | None = None) -> None:
    """Add a legend. The figure grows to hold it, so that it neither hides a curve nor squeezes the panels."""
    width, height = figure.get_size_inches()
    labels = list(artists_by_label)
    entry_widths = [_LEGEND_SYMBOL_WIDTH + _LEGEND_CHARACTER_WIDTH * len(label) for label in labels]
    widest = max(entry_widths)

    fits_in_one_row = sum(entry_widths) < width
    columns = len(labels) if fits_in_one_row else max(1, int(width / widest))
    rows = math.ceil(len(labels) / columns)
    if title:
        rows += 1
    figure.set_size_inches(max(width, widest), height + _LEGEND_ROW_HEIGHT * rows + _LEGEND_PADDING)
    legend = figure.legend(artists_by_label.values(), labels, loc="outside lower center", ncols=columns, title=title)
    legend.get_title().set(color=GREY, size=7.5)


def legend_above_data(axes: Any, columns: int = 3) -> None:
    """Extend the vertical axis upwards, and put the panel's legend in the new space."""
    _, labels = axes.get_legend_handles_labels()
    rows = math.ceil(len(labels) / columns)
    to_linear = axes.yaxis.get_transform()  # the axis may be logarithmic
    bottom, top = to_linear.transform(axes.get_ylim())
    top += rows * _INNER_LEGEND_ROW * (top - bottom)
    axes.set_ylim(to_linear.inverted().transform([bottom, top]))
    axes.legend(loc="upper center", ncols=columns, fontsize=7.5, handlelength=1.4, borderaxespad=0)


def number_ticks(axis: Any, counts: bool = False, whole: bool = False) -> None:
    """Write each tick in full, with no offset or exponent beside the axis. `counts` are `whole`, as in 250k or 1.5M."""
    from matplotlib import ticker

    def tick_text(value: float, _position: object) -> str:
        text = _count_text(value) if counts else f"{value:,.8g}"
        return text.replace("-", "\N{MINUS SIGN}")

    if axis.get_scale() == "log":
        low, high = axis.get_view_interval()
        under_two_decades = high < 100 * low
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if under_two_decades else (1,)))
        axis.set_minor_formatter(ticker.NullFormatter())
    elif axis.get_scale() == "symlog":
        axis.get_major_locator().set_params(numticks=7)
    else:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=counts or whole))
    axis.set_major_formatter(ticker.FuncFormatter(tick_text))


def _count_text(count: float) -> str:
    for suffix, size in _COUNT_SUFFIXES.items():
        if count >= size:
            return f"{count / size:g}{suffix}"
    return f"{count:g}"


def figure_path(out: object, name: str = "out") -> Path:
    """The user's argument `name` as a path, if a figure can be saved there."""
    path = Path(out).expanduser() if isinstance(out, str | os.PathLike) else None
    if path is None or _format_of(path) not in _FORMATS or os.path.isdir(path):
        raise UsageError(f"{name} must be a file that ends in .png, .pdf, .svg or .jpg, got {str(out)!r}")
    return path


def save(figure: Any, path: Path) -> None:
    """The write is atomic, so a viewer that watches the file never sees half a figure."""
    content = io.BytesIO()
    figure.savefig(content, format=_format_of(path))
    with contextlib.suppress(OSError):  # the write then fails too, with a message for the user
        path.parent.mkdir(parents=True, exist_ok=True)
    atomic_write(path, content.getbuffer())


def _format_of(path: Path) -> str:
    return path.suffix.removeprefix(".").lower()
