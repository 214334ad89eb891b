"""The figure style: the user's matplotlib settings, and hillside's where the user has none.

Saved reports have hillside's style alone. matplotlib's global state is never modified.
"""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import cycle, islice
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import is_color_like, to_hex, to_rgb, to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.rcsetup import cycler
lazy import matplotlib.pyplot as plt

from hillside.errors import ParameterError
from hillside.reporting.text import escape_control_characters

# The Okabe–Ito palette, distinguishable under the common colour vision deficiencies.
_SERIES_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_TEXT_COLOR, _EDGE_COLOR, _GRID_COLOR = "#1F2933", "#6B7480", "#E7EAEE"
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
MAX_SERIES = len(MARKERS)
BAND_ALPHA = 0.16
FIGURE_SIZE = (4.6, 3.3)
"""In inches. Text is legible at the width of one journal column, and on a phone."""
PNG_DPI = 300
MAX_LABEL_LENGTH = 28

_FONTS = ("Arial", "Liberation Sans", "DejaVu Sans")
_NON_LATIN_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Arial Unicode MS", "Hiragino Sans"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),
    *("WenQuanYi Micro Hei", "Droid Sans Fallback"),
)


_STYLE_PREFIXES = (
    *("axes.", "font.", "grid.", "image.", "legend.", "lines.", "patch.", "savefig.", "text."),
    *("xtick.", "ytick.", "figure.facecolor"),
)
_REQUIRED_RC_PARAMS = {
    # `escape_label` escapes for mathtext, not for TeX.
    "text.usetex": False,
    "text.parse_math": True,
    # SVG output keeps text as text elements and is deterministic.
    "svg.fonttype": "none",
    "svg.hashsalt": "hillside",
    "svg.image_inline": True,
}


class Palette(NamedTuple):
    series: tuple[str, ...]
    """`MAX_SERIES` colours."""
    muted: str
    """For observed values, reference lines and estimates whose interval includes zero."""
    text: str
    background: str

    @property
    def primary(self) -> str:
        return self.series[0]

    @property
    def secondary(self) -> str:
        return self.series[1]

    def blend_with_background(self, color: str, weight: float) -> str:
        """Return the opaque equivalent of `color` at an opacity of `weight`."""
        return _blend_colors(color, self.background, weight)


def _blend_colors(color: str, background: str, weight: float) -> str:
    pairs = zip(to_rgb(color), to_rgb(background), strict=True)
    red, green, blue = (weight * a + (1 - weight) * b for a, b in pairs)
    return to_hex((red, green, blue))


def get_palette() -> Palette:
    """Return the colours of the active style. Call it within `open_styled_axes`."""
    params = mpl.rcParams
    text = to_hex(params["text.color"])
    facecolors = [params["axes.facecolor"], params["figure.facecolor"], "white"]
    background = next(to_hex(color) for color in facecolors if to_rgba(color)[3])
    colors = params["axes.prop_cycle"].by_key().get("color", [text])
    series = tuple(map(to_hex, islice(cycle(colors), MAX_SERIES)))
    muted = _blend_colors(text, background, 0.64)
    return Palette(series, muted, text, background)


@cache
def _build_rc_groups() -> list[dict[Any, Any]]:
    """Return hillside's rcParams, in groups whose members are valid only together."""
    installed = {font.name for font in fontManager.ttflist}
    fonts = [name for name in (*_FONTS, *_NON_LATIN_FONTS) if name in installed]
    typefaces = {
        "font.family": [fonts[0], "sans-serif", *fonts[1:]],
        "font.sans-serif": ["Arial", "Helvetica", "DejaVu Sans"],
    }
    sizes = {
        "font.size": 10,
        "axes.titlesize": 10.5,
        **dict.fromkeys(["legend.fontsize", "legend.title_fontsize"], 9),
        **{f"{axis}tick.labelsize": 9 for axis in "xy"},
    }
    colors = {
        **dict.fromkeys(["figure.facecolor", "axes.facecolor"], "white"),
        **dict.fromkeys(["text.color", "axes.labelcolor"], _TEXT_COLOR),
        "axes.edgecolor": _EDGE_COLOR,
        "grid.color": _GRID_COLOR,
        **{f"{axis}tick.color": _EDGE_COLOR for axis in "xy"},
        **{f"{axis}tick.labelcolor": _TEXT_COLOR for axis in "xy"},
    }
    independent = {
        "axes.prop_cycle": cycler(color=_SERIES_COLORS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titleweight": "bold",
        "axes.titlelocation": "left",
        "axes.axisbelow": True,
        "axes.formatter.useoffset": False,
        "axes.formatter.limits": (-5, 9),
        "lines.linewidth": 1.8,
        "lines.markersize": 5.5,
        "legend.frameon": False,
        "legend.handlelength": 1.6,
        "legend.handletextpad": 0.5,
        "legend.columnspacing": 1.3,
    }
    return [typefaces, sizes, colors, *({key: value} for key, value in independent.items())]


def _is_customized(key: Any) -> bool:
    return bool(mpl.rcParams[key] != mpl.rcParamsDefault[key])


def _build_rc_params(is_for_file: bool) -> dict[Any, Any]:
    """Return the rcParams to override. Except in a file, those that the user has set remain."""
    params: dict[Any, Any] = {}
    if is_for_file:
        params = {k: v for k, v in mpl.rcParamsDefault.items() if k.startswith(_STYLE_PREFIXES)}
    for group in _build_rc_groups():
        if is_for_file or not any(map(_is_customized, group)):
            params |= group
    return params | _REQUIRED_RC_PARAMS


@contextmanager
def _suppress_glyph_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not")
        yield


class _OwnedFigure(Figure):
    """A figure created by hillside. It suppresses glyph warnings on deferred rendering too."""

    def draw(self, renderer: RendererBase) -> None:
        with _suppress_glyph_warnings():
            super().draw(renderer)

    def savefig(self, *args: Any, **options: Any) -> None:
        with _suppress_glyph_warnings():
            super().savefig(*args, **options)


class _FileFigure(_OwnedFigure):
    """A figure of a saved report, which the user's style does not affect."""


@contextmanager
def _apply_style(*, is_for_file: bool) -> Iterator[None]:
    with mpl.rc_context(_build_rc_params(is_for_file)), _suppress_glyph_warnings():
        yield


def _build_color_params(colors: str | Sequence[Any] | None) -> dict[Any, Any]:
    if colors is None:
        return {}
    sequence = [colors] if is_color_like(colors) else colors
    if not (isinstance(sequence, list | tuple) and sequence and all(map(is_color_like, sequence))):
        raise ParameterError("colors", colors, "a matplotlib colour, or a list of them")
    return {"axes.prop_cycle": cycler(color=list(map(to_hex, sequence)))}


@contextmanager
def open_styled_axes(
    ax: Axes | None = None,
    size: tuple[float, float] = FIGURE_SIZE,
    colors: str | Sequence[Any] | None = None,
) -> Iterator[Axes]:
    """Yield `ax`, or new pyplot axes if it is None, with the style and `colors` applied."""
    if ax is None:
        with _create_pyplot_axes(size) as new_axes, open_styled_axes(new_axes, size, colors):
            yield new_axes
        return
    is_for_file = isinstance(ax.figure, _FileFigure)
    with _apply_style(is_for_file=is_for_file), mpl.rc_context(_build_color_params(colors)):
        yield ax
        # Ticks are created lazily as copies of the first, so create that one with the style.
        ax.xaxis.get_major_ticks(1)
        ax.yaxis.get_major_ticks(1)


@contextmanager
def _create_pyplot_axes(size: tuple[float, float]) -> Iterator[Axes]:
    # Outside `rc_context`: initialising a notebook backend sets rcParams that must persist.
    figsize = None if _is_customized("figure.figsize") else size
    figure = plt.figure(figsize=figsize, layout="constrained", FigureClass=_OwnedFigure)
    with _apply_style(is_for_file=False):
        ax = figure.add_subplot()
    try:
        yield ax
    except Exception:
        plt.close(figure)
        raise


def get_resizable_figure(ax: Axes) -> Figure | None:
    """Return the figure of `ax` if hillside chose its size and it has no other axes."""
    figure = ax.figure
    if not isinstance(figure, _FileFigure) and _is_customized("figure.figsize"):
        return None
    return figure if isinstance(figure, _OwnedFigure) and len(figure.axes) == 1 else None


def create_file_axes() -> Axes:
    """Create axes for file output, without pyplot or an interactive backend."""
    with _apply_style(is_for_file=True):
        return _FileFigure(figsize=FIGURE_SIZE, layout="constrained").add_subplot()


def render_images(ax: Axes) -> dict[str, bytes]:
    """Render the figure of `ax` as SVG and PNG, keyed by file extension."""
    figure, svg, png = ax.figure, io.BytesIO(), io.BytesIO()
    assert isinstance(figure, Figure)
    with _apply_style(is_for_file=True):
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        # With a layout engine, each `savefig` call would draw the figure twice.
        figure.set_layout_engine(None)
        figure.savefig(svg, format="svg", dpi=PNG_DPI, metadata={"Date": None, "Creator": None})
        figure.savefig(png, format="png", dpi=PNG_DPI, pil_kwargs={"compress_level": 3})
    return {"svg": svg.getvalue(), "png": png.getvalue()}


def truncate_label(label: str, max_length: int) -> str:
    """Elide the middle of `label`, because similar names usually differ in their suffixes."""
    suffix_length = max_length // 3
    if len(label) <= max_length:
        return label
    return f"{label[: max_length - suffix_length - 1]}…{label[-suffix_length:]}"


def escape_label(text: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Truncate and escape a user-supplied label so that matplotlib renders it literally."""
    label = truncate_label(escape_control_characters(str(text)), max_length)
    # A legend omits any label that starts with an underscore.
    return ("\u200b" if label.startswith("_") else "") + label.replace("$", r"\$")
