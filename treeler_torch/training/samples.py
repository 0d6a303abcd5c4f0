"""Sample predictions for TensorBoard, each with a heat map of its marginals."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.data.privacy import REDACTED_WORD, normalize_word
from treeler_torch.tasks.inspection import Heatmap, SupportsHeatmap
from treeler_torch.tasks.task import Evaluator

_SAMPLE_COUNT, _CANDIDATE_COUNT, _PREFERRED_LENGTH = 3, 50, 14
_MAX_AXIS_LENGTH, _MAX_NAME_LENGTH = 40, 24
_CELL_SIZE, _MARGIN, _FONT_SIZE = 22, 6, 13  # pixels
_LOW_COLOUR, _HIGH_COLOUR, _GOLD_COLOUR = np.array([245, 247, 250]), np.array([8, 69, 148]), (230, 120, 0)

_TEXT_WORD = re.compile(r"\w(?:\S*\w)?")  # so an email address is one word, without the punctuation around it
_TREE_LEAF = re.compile(r"(?<= )[^\s()]+(?=\))")


@torch.no_grad()
def iter_samples(dev: Evaluator, train: Corpus) -> Iterator[tuple[str, str, np.ndarray | None]]:
    """Yield a name, a text and an image for a few dev sentences, which are the same in every run on that file.

    A word that occurs at most once in each of the two corpora is redacted.
    """
    predicted, frequent_words = dev.predict(), _find_frequent_words(train) | _find_frequent_words(dev.corpus)

    def redact(word: str) -> str:
        return word if normalize_word(word) in frequent_words else REDACTED_WORD

    candidates = np.argsort(abs(dev.corpus.lengths - _PREFERRED_LENGTH), kind="stable")[:_CANDIDATE_COUNT].tolist()
    for sentence in sorted(candidates, key=lambda index: -_count_gold_labels(dev, index))[:_SAMPLE_COUNT]:
        heatmap = dev.task.heatmap(dev.corpus, dev.inputs, sentence) if isinstance(dev.task, SupportsHeatmap) else None
        if heatmap and "form" in dev.corpus.column_names:
            forms = dev.corpus.select(np.array([sentence]))["form"].values
            words = set(forms).difference(*dev.task.vocabulary.labels.values())
            rows, columns = ([redact(name) if name in words else name for name in axis] for axis in heatmap[:2])
            heatmap = heatmap._replace(rows=rows, columns=columns)
        text = _format_sample(dev, predicted, sentence, redact)
        yield f"sentence {sentence + 1}", text, heatmap and draw_heatmap(heatmap)


def _find_frequent_words(corpus: Corpus) -> set[str]:
    """Return the word types that occur at least twice."""
    if "form" in corpus.column_names:
        types = corpus["form"].map_values(normalize_word)
        return set(types.get_unique_values(np.bincount(types.codes)[types.codes] > 1))
    counts = Counter(_TEXT_WORD.findall(normalize_word("\n".join(set(corpus["text"].values)))))
    return {word for word, count in counts.items() if count > 1}


def _count_gold_labels(dev: Evaluator, sentence: int) -> int:
    """Return the number of distinct gold labels in a sentence. One without entities, say, is a poor sample."""
    words = slice(*dev.corpus.offsets[sentence : sentence + 2])
    return 0 if dev.task.per_sentence else sum(len(np.unique(column.codes[words])) for column in dev.gold.values())


def _format_sample(dev: Evaluator, predicted: Mapping[str, Column], sentence: int, redact: Callable[[str], str]) -> str:
    """Return a sentence's words above its predicted and gold answers."""
    words = range(*dev.corpus.offsets[sentence : sentence + 2])
    answers = {
        f"{source} {name}": column
        for source, columns in [("predicted", predicted), ("gold", dev.gold)]
        for name, column in columns.items()
    }
    if "form" in dev.corpus.column_names:
        forms = [redact(dev.corpus["form"][word]) for word in words]
    else:
        forms = [_TEXT_WORD.sub(lambda match: redact(match[0]), dev.corpus["text"][word]) for word in words]
    if dev.task.per_sentence:
        lines = [f"{name}: {column[sentence]}" for name, column in answers.items()]
        lines = [_TREE_LEAF.sub(lambda match: redact(match[0]), line) if "tree: " in line else line for line in lines]
        return "\n".join([" ".join(forms), *lines])
    rows = [["", *forms]]
    for name, column in answers.items():
        is_hidden = [name.endswith(" lemma") and form == REDACTED_WORD for form in forms]
        rows.append([name, *(REDACTED_WORD if is_hidden[word - words[0]] else str(column[word]) for word in words)])
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)) for row in rows)


def draw_heatmap(heatmap: Heatmap) -> np.ndarray:
    """Return an RGB image `[height, width, 3]`, with the gold cells outlined.

    An axis that is too long keeps its gold and its most probable entries.
    """
    gold = np.zeros(heatmap.probabilities.shape, bool) if heatmap.gold is None else heatmap.gold
    priorities = heatmap.probabilities + gold
    rows, columns = (np.sort(np.argsort(-priorities.max(axis), kind="stable")[:_MAX_AXIS_LENGTH]) for axis in (1, 0))
    shades = heatmap.probabilities[rows][:, columns, None].clip(0, 1)
    colours = (_LOW_COLOUR + shades * (_HIGH_COLOUR - _LOW_COLOUR)).astype(np.uint8)
    cells = colours.repeat(_CELL_SIZE, 0).repeat(_CELL_SIZE, 1)
    outline = np.pad(np.zeros((_CELL_SIZE - 7, _CELL_SIZE - 7), bool), ((4, 3), (4, 3)), constant_values=True)
    cells[np.kron(gold[rows][:, columns], outline)] = _GOLD_COLOUR
    cells[::_CELL_SIZE] = cells[:, ::_CELL_SIZE] = 255
    left = _draw_names([heatmap.rows[row] for row in rows])
    top = np.rot90(_draw_names([heatmap.columns[column] for column in columns]))
    corner = np.full((len(top), left.shape[1], 3), 255, np.uint8)
    return np.vstack([np.hstack([corner, top]), np.hstack([left, cells])])


@cache
def _load_font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Load a system font of Linux, macOS or Windows, since Pillow's default font has no accented letters."""
    for name in ("DejaVuSans.ttf", "Arial.ttf"):
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, _FONT_SIZE)
    return ImageFont.load_default(_FONT_SIZE)


def _draw_names(names: list[str]) -> np.ndarray:
    """Return an RGB image with one name in each row of cells."""
    font = _load_font()
    names = [" ".join(name.split())[:_MAX_NAME_LENGTH] for name in names]
    image = Image.new("RGB", (int(max(map(font.getlength, names))) + 2 * _MARGIN, _CELL_SIZE * len(names)), "white")
    for row, name in enumerate(names):
        ImageDraw.Draw(image).text((_MARGIN, _CELL_SIZE * (row + 0.5)), name, "black", font, anchor="lm")
    return np.asarray(image)
