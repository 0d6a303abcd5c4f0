"""The usual names of columns in headers, JSON keys and the config's `columns`."""

import re
from collections.abc import Sequence

from treeler_torch.data.corpus import ENTITY

WORD_NAMES = ("form", "word", "token", "words", "tokens")
PART_OF_SPEECH_TARGETS = ("upos", "xpos", "pos")

# Of a table of texts. The first name has priority, and any two others are ambiguous.
TEXT_NAMES = (
    *("text", "texts", "sentence", "utterance", "query", "question", "review", "message", "comment", "tweet"),
    *("document", "content", "body", "input"),
)
CLASS_NAMES = ("label", "labels", "category", "class", "intent", "target", "sentiment", "topic", "tag", "output", "y")
PREDICTION_NAMES = ("predicted", "predictions", "pred", "y_pred", "predicted_label")

_LABEL_NAMES = ("label", "tag", "labels", "tags")
_ENTITY_NAMES = (ENTITY, "ner", "ne", "ner_tag", "ner_tags", "namedentity", "ne-coarse-lit", *_LABEL_NAMES)
_TAG_NAMES = ("pos", "pos_tag", "pos_tags", *_LABEL_NAMES)
ANNOTATION_NAMES = frozenset(["lemma", "upos", "xpos", *_ENTITY_NAMES, *_TAG_NAMES])

_SENTENCE_ID_NAME = re.compile(
    r"(sentence|document)[\W_]*|(sentence|sent|document|doc)[\W_]*(#|id|idx|index|no|nr|num|number)"
)


def normalize_name(name: str) -> str:
    return name.strip().casefold()


def get_label_names(target: str) -> Sequence[str]:
    """Return the names that a file may use for the column `target`, in order of priority."""
    aliases = _ENTITY_NAMES if target == ENTITY else _TAG_NAMES if target in PART_OF_SPEECH_TARGETS else _LABEL_NAMES
    return (target, *aliases)


def is_sentence_id_name(name: str) -> bool:
    """Return whether a column of this name identifies each word's sentence or document, as `Sentence #` does."""
    return _SENTENCE_ID_NAME.fullmatch(normalize_name(name)) is not None
