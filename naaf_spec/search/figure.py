"""An explanation as a figure: the photo, each word's terms, and each word's attention."""

import textwrap
import warnings
from collections import defaultdict
from os import PathLike
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from numpy.typing import NDArray
from PIL import Image, ImageOps

from naaf_spec.data.batch import Box
from naaf_spec.errors import NaafError
from naaf_spec.runtime import files
from naaf_spec.search.evidence import Explanation, Word

MAX_TOKENS = 160
FORMATS = ".png", ".pdf", ".svg"
TEXT_COLOR, GRAY, BORDER_COLOR, RED = "#1c2230", "#687182", "#e6e8ed", "#cf3434"
TERMS = {
    "negative": ("negative effect", RED),
    "feature": ("feature similarity", "#1f5fbf"),
    "relevance": ("relevance similarity", "#8fbbf0"),
}
# Lengths are in inches.
WIDTH, MARGIN, PHOTO_WIDTH, ROW_HEIGHT = 12.0, 0.3, 4.9, 0.29
_STYLE = {
    "text.parse_math": False,  # A query's dollar signs are text.
    "text.usetex": False,
    "font.size": 10,
    "text.color": TEXT_COLOR,
    "xtick.color": GRAY,
    "axes.edgecolor": BORDER_COLOR,
}


def check_format(path: Path) -> None:
    """Raise `NaafError` unless the suffix of `path` is one of `FORMATS`."""
    if path.suffix.lower() not in FORMATS:
        raise NaafError(f"{path} does not end in {', '.join(FORMATS)}.")


def draw(explanation: Explanation, out: str | PathLike[str]) -> None:
    """Save the figure as PNG, PDF or SVG. Without a photo, the regions are drawn on gray."""
    check_format(path := Path(out))
    if explanation.boxes is None:
        raise NaafError(
            "Boxes are needed to draw attention, and these features came without them. "
            "--json prints the terms alone."
        )
    if (count := len(explanation.words)) > MAX_TOKENS:
        raise NaafError(f"A figure holds {MAX_TOKENS} tokens, not {count}. --json prints them all.")
    with (
        matplotlib.rc_context(_STYLE),  # type: ignore[arg-type]
        warnings.catch_warnings(),
        files.atomic_write(path) as temporary_path,
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _build_figure(explanation, explanation.boxes).savefig(
            temporary_path, dpi=130, facecolor="white"
        )


def _build_figure(explanation: Explanation, boxes: list[Box]) -> Figure:
    photo = (explanation.photo or Image.new("RGB", (400, 300), "#c9ced8")).convert("RGB")
    words = explanation.words
    title = textwrap.wrap(f"“{_replace_unprintable(explanation.text)}”", 84)
    aspect_ratio = min(max(photo.height / photo.width, 0.5), 1.2)
    column_count = max(8, -(-len(words) // -(-len(words) // 10)))
    cell_width = (WIDTH - 2 * MARGIN) / column_count
    top = 1.35 + 0.3 * len(title)
    body_height = max(PHOTO_WIDTH * aspect_ratio, ROW_HEIGHT * len(words))
    line_height = cell_width * aspect_ratio + 0.25
    attention_top = top + body_height + 1.0
    figure_height = attention_top + line_height * -(-len(words) // column_count) + 0.15
    figure = Figure(figsize=(WIDTH, figure_height))

    def add_axes(left: float, top: float, width: float, height: float) -> Axes:
        bottom = 1 - (top + height) / figure_height
        return figure.add_axes((left / WIDTH, bottom, width / WIDTH, height / figure_height))

    def add_text(top: float, text: str, size: float, color: str, weight: str = "normal") -> None:
        style = {"size": size, "color": color, "weight": weight, "va": "top"}
        figure.text(MARGIN / WIDTH, 1 - top / figure_height, text, style)

    add_text(0.25, "\n".join(title), 15, TEXT_COLOR, "bold")
    add_text(top - 1.05, textwrap.fill(_format_summary(explanation), 140, max_lines=2), 11, GRAY)
    _draw_regions(
        add_axes(MARGIN, top, PHOTO_WIDTH, PHOTO_WIDTH * aspect_ratio), photo, words, boxes
    )
    _draw_similarities(add_axes(6.65, top, 1.9, body_height), explanation)
    _draw_terms(add_axes(8.85, top, 2.3, body_height), words)
    handles = [Patch(color=color, label=label) for label, color in TERMS.values()]
    anchor = 1 - MARGIN / WIDTH, 1 - (top + body_height + 0.28) / figure_height
    figure.legend(handles=handles, ncols=3, frameon=False, bbox_to_anchor=anchor, handlelength=1)
    add_text(
        attention_top - 0.35,
        "Each word's attention. Dashed: the best region, which is below the boundary.",
        10,
        GRAY,
    )
    thumbnail = np.asarray(ImageOps.contain(photo, (240, 240))) / 255
    for index, word in enumerate(words):
        row, column = divmod(index, column_count)
        cell_axes = add_axes(
            MARGIN + column * cell_width,
            attention_top + row * line_height,
            cell_width - 0.08,
            (cell_width - 0.08) * aspect_ratio,
        )
        _draw_attention(cell_axes, thumbnail, word, boxes)
    return figure


def _format_summary(explanation: Explanation) -> str:
    against = ", ".join(_format_word(word) for word in explanation.words if word.against)
    verdict = f"Against the match: {against}" if against else "No word counts against the match"
    return f"Score {explanation.score:.3f}: {explanation.sum_in_words}. {verdict}."


def _draw_regions(axes: Axes, photo: Image.Image, words: list[Word], boxes: list[Box]) -> None:
    """Draw the photo, and label each word's best region."""
    _draw_image(axes, np.asarray(ImageOps.contain(photo, (900, 900))) / 255)
    words_by_region: dict[int, list[Word]] = defaultdict(list)
    for word in words:
        if word.status in ("matched", "mismatched"):
            words_by_region[word.region].append(word)
    for box in {word.pointed for word in words if word.pointed}:
        _draw_box(axes, box, "#ffc933", ":")
    for region, region_words in words_by_region.items():
        x1, y1, _, y2 = box = boxes[region]
        _draw_box(axes, box, RED if all(word.against for word in region_words) else "white")
        region_words.sort(key=lambda word: not word.against)
        labels = list({_format_word(word): word for word in region_words}.values())
        max_labels = max(
            2, int((y2 - y1) * axes.get_position().height * axes.figure.bbox.height / 18)
        )
        for index, word in enumerate(labels[:max_labels]):
            ellipsis = " …" if index + 1 == max_labels < len(labels) else ""
            axes.annotate(
                _format_word(word) + ellipsis,
                (x1, y1),
                (3, -3 - 12.5 * index),
                textcoords="offset points",
                va="top",
                size=8.5,
                color="white",
                bbox={
                    "fc": RED if word.against else TEXT_COLOR,
                    "ec": "none",
                    "pad": 1.3,
                    "alpha": 0.88,
                },
                annotation_clip=False,
            )


def _draw_similarities(axes: Axes, explanation: Explanation) -> None:
    maxima, boundary = [word.similarity for word in explanation.words], explanation.boundary
    colors = [
        (TERMS["feature"][1] if word.similarity > boundary else RED) if word.has_evidence else GRAY
        for word in explanation.words
    ]
    _set_up_rows(axes, explanation.words, f"Best region\nboundary {boundary:.3f}")
    axes.axvline(boundary, color=TEXT_COLOR, linewidth=1, linestyle="--")
    axes.hlines(range(len(maxima)), boundary, maxima, colors, linewidth=2)
    axes.scatter(maxima, range(len(maxima)), 34, colors, zorder=3)
    axes.margins(x=0.12)
    for row, word in enumerate(explanation.words):
        note = "" if word.known else "\nunknown word"
        _draw_row_label(axes, -0.06, row, _format_word(word) + note, word, "right")


def _draw_terms(axes: Axes, words: list[Word]) -> None:
    _set_up_rows(axes, words, "The three terms\nand their sum")
    above, below = np.zeros((2, len(words)))
    for name, (_, color) in TERMS.items():
        term = np.array([getattr(word, name) for word in words])
        colors = [color if word.has_evidence else GRAY for word in words]
        axes.barh(range(len(words)), term, 0.58, np.where(term < 0, below, above), color=colors)
        above, below = above + term.clip(min=0), below + term.clip(max=0)
    axes.axvline(0, color=TEXT_COLOR, linewidth=1)
    padding = 0.05 * max(above.max() - below.min(), 0.01)
    axes.set_xlim(below.min() - padding, above.max() + padding)
    for row, word in enumerate(words):
        _draw_row_label(axes, 1.29, row, f"{word.total:+z.3f}".replace("-", "−"), word, "right")


def _set_up_rows(axes: Axes, words: list[Word], title: str) -> None:
    axes.set(ylim=(len(words) - 0.5, -0.5), yticks=[])
    axes.set_title(title, size=10, color=GRAY)
    axes.locator_params("x", nbins=4)
    axes.spines[["left", "top", "right"]].set_visible(False)
    for row, word in enumerate(words):
        if word.against:
            axes.axhspan(row - 0.5, row + 0.5, color=RED, alpha=0.08, linewidth=0)


def _draw_row_label(axes: Axes, x: float, row: int, text: str, word: Word, alignment: str) -> None:
    size = 8 if "\n" in text else 10.5
    transform = axes.get_yaxis_transform()
    axes.text(
        x, row, text, _get_font(word), transform=transform, ha=alignment, va="center", size=size
    )


def _draw_attention(axes: Axes, pixels: NDArray[np.float64], word: Word, boxes: list[Box]) -> None:
    height, width = pixels.shape[:2]
    brightness = np.zeros((height, width, 1))
    attention = word.attention if word.has_evidence else [0.0] * len(boxes)
    for weight, box in zip(attention, boxes, strict=True):
        x1, y1, x2, y2 = np.multiply(box, (width, height) * 2).round().astype(int)
        brightness[y1:y2, x1:x2] = brightness[y1:y2, x1:x2].clip(min=weight)
    _draw_image(axes, pixels * (0.25 + 0.75 * brightness / max(brightness.max(), 1e-9)))
    if word.has_evidence:
        style = ("white", "-") if any(attention) else ("#ff7070", "--")
        _draw_box(axes, boxes[word.region], *style)
    label = _format_word(word) + ("" if word.has_evidence else f" ({word.status})")
    axes.text(0.5, -0.05, label, _get_font(word), transform=axes.transAxes, ha="center", va="top")


def _draw_image(axes: Axes, pixels: NDArray[np.float64]) -> None:
    """Draw `pixels` on axes that run from 0 to 1, like box coordinates."""
    axes.imshow(pixels, extent=(0, 1, 1, 0), aspect=pixels.shape[0] / pixels.shape[1])
    axes.set_axis_off()


def _draw_box(axes: Axes, box: Box, color: str, line_style: str = "-") -> None:
    x1, y1, x2, y2 = box
    axes.add_artist(
        Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=color, ls=line_style, lw=1.4)
    )


def _get_font(word: Word) -> dict[str, str]:
    default_color = TEXT_COLOR if word.status in ("matched", "mismatched") else GRAY
    return {
        "color": RED if word.against else default_color,
        "weight": "bold" if word.against else "normal",
        "style": "normal" if word.known else "italic",
    }


def _format_word(word: Word) -> str:
    text = _replace_unprintable(word.text)
    return text if len(text) <= 14 else f"{text[:13]}…"


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
