"""Styles figures and renders them, with SVG tags by which the page hides and moves their elements.

The representation determines the color and the marker shape, and the gradient determines the line
style and the marker fill, so no two rows differ by color alone. If most rows have the same
representation, each row gets a distinct color instead.
"""

import html
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib import rc_context, style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..analysis.labels import CONVENTIONS

Style = dict[str, Any]

COLORS = {name: entry["color"] for name, entry in CONVENTIONS["representations"].items()}
_MARKERS = (*"os^DvPX<>phd*H8", *((points, 1, 0) for points in (3, 4, 6, 7, 8)))
_FALLBACK_DASHES = ([1, 1, 1, 1, 1, 4], [7, 1, 3, 1], [4, 4], [1, 4])
_PANELS_PER_ROW = 3
# These are matplotlib's copies, because importing seaborn takes as long as drawing three figures.
_THEME: Any = [
    "seaborn-v0_8-whitegrid",
    "seaborn-v0_8-paper",
    {"grid.color": ".9", "lines.markeredgewidth": 0.9},
]
# The files contain no date, so that they are reproducible.
_METADATA = {
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "png": {},
    "pdf": {"CreationDate": None},
}
_SVG_GROUP = re.compile(r'<g id="(?:tag-([0-9a-f]+)|[^"]*)"')


def assign_styles(methods: pd.DataFrame) -> dict[str, Style]:
    """Return a line style by label, given the columns representation and gradient of `methods`."""
    styles: dict[str, Style] = {}
    used_markers: set[tuple[str, Any]] = set()
    rows = methods[["representation", "gradient"]]
    gradients = {"": {"dashes": [], "fill": "full"}} | CONVENTIONS["gradients"]
    for name, dashes in zip(sorted(set(rows.gradient) - set(gradients)), cycle(_FALLBACK_DASHES)):
        gradients[name] = {"dashes": dashes, "fill": "right"}
    # Duplicate rows and unknown representations come last, and take the next unused marker.
    is_last = rows.duplicated() | ~rows.representation.isin(COLORS)
    for label, representation, gradient in pd.concat([rows[~is_last], rows[is_last]]).itertuples():
        color = COLORS.get(representation, "black")
        dashes, fill = gradients[gradient]["dashes"], gradients[gradient]["fill"]
        line = (0, tuple(dashes)) if dashes else "-"
        first = CONVENTIONS["representations"].get(representation, {}).get("marker", 0)
        markers = _MARKERS[first:] + _MARKERS[:first]
        marker = next((m for m in markers if (fill, m) not in used_markers), markers[0])
        used_markers.add((fill, marker))
        styles[label] = {"color": color, "linestyle": line, "marker": marker, "fillstyle": fill}
    if rows.representation.value_counts().max() > max(3, len(rows) / 2):
        for label, color in zip(rows.index, cycle(reversed([*COLORS.values()][:8]))):
            styles[label]["color"] = color
    return {label: styles[label] for label in rows.index}


def remove_line(line_style: Style) -> Style:
    return line_style | {"linestyle": "none"}


def escape_text(text: str) -> str:
    """Escape dollar signs, which start a formula, and blank the characters that SVG forbids."""
    return re.sub(r"[\x00-\x09\x0b-\x1f]", " ", text).replace("$", r"\$")


@contextmanager
def create_panels(
    titles: Sequence[str], height: float = 3.3, gap: float = 0.27
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yield a figure with one panel per title, without changing pyplot's state or style."""
    column_count = min(len(titles), _PANELS_PER_ROW)
    row_count = math.ceil(len(titles) / column_count)
    width = 5.4 if column_count == 1 else 4.2 * column_count
    with style.context(_THEME):
        figure = Figure(figsize=(width, height * row_count))
        grid = figure.add_gridspec(row_count, column_count, wspace=gap, hspace=0.4)
        for index, title in enumerate(titles):
            axes = figure.add_subplot(grid[index])
            axes.set_title(escape_text(title), y=1)  # Without y, matplotlib measures every tick.
            if title:
                axes.set_gid(make_tag(test=title, slot=f"panel {index}"))
                axes.patch.set_gid(make_tag(anchor=f"panel {index}"))
        yield figure, figure.axes


def draw_lines(axes: Axes, points: pd.DataFrame, styles: dict[str, Style], **options: Any) -> None:
    """Draw y against x for each label of `points`, and a band from low to high if it has them."""
    by_label = dict(iter(points[points.y.abs() < math.inf].sort_values("x").groupby("label")))
    for index, label in enumerate(label for label in styles if label in by_label):
        line, line_style = by_label[label], styles[label]
        stride = max(1, len(line) // 5)
        markers: Style = {"markevery": (index % stride, stride), "markersize": 4.5}
        axes.plot(line.x.to_numpy(), line.y.to_numpy(), **markers, **line_style, **options)
        if "low" in line:
            band = (line[column].to_numpy(float) for column in ("x", "low", "high"))
            axes.fill_between(
                *band, color=line_style["color"], gid=line_style["gid"], alpha=0.1, lw=0
            )


def set_scale(axes: Axes, axis_name: str, values: pd.Series) -> bool:
    """Use a log scale if `values` span more than a factor of 5, and return whether they do."""
    values = values[values.abs() < math.inf]
    if not 0 < 5 * values.min() < values.max():
        return False
    axes.set(**{f"{axis_name}scale": "log"})
    axis = getattr(axes, f"{axis_name}axis")
    axis.set_label_text(f"{axis.get_label_text()}, log scale")
    is_wide = values.max() > 1000 * values.min()
    axis.set_major_locator(ticker.LogLocator(subs=(1,) if is_wide else (1, 2, 5)))
    axis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axis.set_minor_locator(ticker.NullLocator())
    return True


def add_legend(figure: Figure, styles: dict[str, Style], methods: pd.Series | None = None) -> None:
    """Add a legend beside one panel or above several. `methods` maps each label to its method."""
    handles = [Line2D([], [], markersize=5, **line_style) for line_style in styles.values()]
    first, (width, height) = figure.axes[0].get_position(), figure.get_size_inches()
    layout: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (first.x1, first.y1)}
    if len(figure.axes) > 1:
        layout = {"loc": "lower left", "bbox_to_anchor": (first.x0, first.y1 + 0.25 / height)}
        layout["ncols"] = max(1, int(0.8 * width / (0.75 + 0.07 * max(map(len, styles)))))
    legend = figure.legend(
        handles, ["row"] * len(styles), frameon=False, handlelength=3.5, **layout
    )
    entries = zip(legend.legend_handles, legend.get_texts(), styles, strict=True)
    for row, (handle, text, label) in enumerate(entries):
        # The text is set afterwards, because legend() may skip a label that starts with "_".
        text.set_text(escape_text(label))
        if methods is not None:
            text.set_gid(make_row_tag(methods[label], row, is_anchor=True))
            handle.set_gid(make_row_tag(methods[label], row))  # type: ignore[union-attr]


def add_row_labels(figure: Figure, methods: pd.Series) -> None:
    """Write the index of `methods` down the y axes, as text that outlasts a hidden panel."""
    for axes in figure.axes:
        axes.set(yticks=[], ylim=(len(methods) - 0.5, -0.5))
    for axes in figure.axes[::_PANELS_PER_ROW]:
        layout: Style = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
        for row, (label, method) in enumerate(methods.items()):
            gid = make_row_tag(method, row, is_anchor=True)
            figure.text(-0.02, row, escape_text(label), size=8.5, gid=gid, **layout)


def make_tag(**attributes: str) -> str:
    """Return an artist `gid` that `render_figure` converts to data attributes of its SVG group.

    The page filters on `method` and `test`. It closes gaps by moving all elements with the same
    `slot` to the `anchor` of an earlier slot.
    """
    return f"tag-{json.dumps(attributes).encode().hex()}"


def make_row_tag(method: str, row: int, is_anchor: bool = False) -> str:
    anchor = {"anchor": f"row {row}"} if is_anchor else {}
    return make_tag(method=method, slot=f"row {row}", **anchor)


def render_figure(figure: Figure, name: str, *extensions: str) -> dict[str, bytes]:
    """Return file contents by extension. `name` salts the SVG ids, which share one page."""
    files = {}
    # Journals reject matplotlib's default Type 3 fonts.
    with rc_context({"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": name}):
        box = "tight" if figure.get_layout_engine() else figure.get_tightbbox().padded(0.08)
        for extension in extensions:
            buffer, metadata = io.BytesIO(), _METADATA[extension]
            figure.savefig(buffer, format=extension, dpi=150, bbox_inches=box, metadata=metadata)
            files[extension] = buffer.getvalue()
    svg = files["svg"].decode()
    return files | {"svg": _SVG_GROUP.sub(_expand_tag, svg[svg.index("<svg") :]).encode()}


def _expand_tag(match: re.Match[str]) -> str:
    attributes = json.loads(bytes.fromhex(match[1])) if match[1] else {}
    return "<g" + "".join(f' data-{key}="{html.escape(text)}"' for key, text in attributes.items())
