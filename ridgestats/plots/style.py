"""What the figures share: axes, colours that survive greyscale, and text that stays text."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from ridgestats.errors import RidgeError, shown

# Okabe and Ito's colours, less the yellow; dashes and markers repeat what they say.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#000000", "#E69F00", "#56B4E9"]
DASHES = ["-", "--", "-.", ":"]
MARKERS = ["o", "s", "^", "D", "v", "P", "X"]
GREY, DARK = "#BBBBBB", "#444444"
LONGEST_LABEL = 42

_WIDE_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Yu Gothic", "Microsoft YaHei", "IPAexGothic")


def new_axes(ax: Axes | None, size: tuple[float, float] = (7, 4.4)) -> Axes:
    if ax is None:
        return new_panels(None, 1, 1, size)[0]
    if not isinstance(ax, Axes):
        raise RidgeError(f"ax must be a matplotlib Axes; got {shown(ax)}.")
    return ax


def new_panels(axes: Any, rows: int, columns: int, size: tuple[float, float]) -> list[Axes]:
    if axes is not None:
        if np.size(axes) != rows * columns:
            raise RidgeError(
                f"This figure has {rows * columns} panels, so ax must hold that many Axes."
            )
        return [new_axes(ax) for ax in np.ravel(axes)]
    _, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    for ax in grid.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return list(grid.flat)


def line_style(at: int) -> dict[str, Any]:
    return {"color": COLOURS[at % len(COLOURS)], "linestyle": DASHES[at % len(DASHES)]}


def shortened(label: object) -> str:
    text, half = " ".join(str(label).split()), LONGEST_LABEL // 2
    return text if len(text) <= LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


def setting(name: str, value: Any) -> str:
    return shortened(f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}")


def literal(labels: Sequence[object]) -> dict[str, Any]:
    """Text properties under which users' labels are not read as mathematics, and have glyphs."""
    properties: dict[str, Any] = {"parse_math": False, "usetex": False}
    if not all(str(label).isascii() for label in labels):
        installed = set(font_manager.get_font_names())
        properties["fontfamily"] = [
            *mpl.rcParams["font.family"],
            *(f for f in _WIDE_FONTS if f in installed),
        ]
    return properties


def legend_columns(labels: Sequence[str]) -> int:
    """As many as fit across a figure."""
    return max(80 // (max(map(len, labels)) + 6), 1)


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], columns: int = 3) -> None:
    """A legend above the axes, where it can hide nothing."""
    box = ax.legend(
        handles,
        [" "] * len(labels),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0.2,
        columnspacing=1.2,
        handletextpad=0.4,
    )
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **literal(labels))
