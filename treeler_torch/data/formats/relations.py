"""Reading a file of relations in any format."""

import itertools
from collections.abc import Iterator, Sequence

from treeler_torch.data.corpus import Column
from treeler_torch.data.files import Source, iter_batches
from treeler_torch.data.formats import fire, tacred
from treeler_torch.data.formats.column_sample import ColumnSample
from treeler_torch.data.formats.detection import Format, detect_format
from treeler_torch.data.formats.fire import Entries, Entry
from treeler_torch.data.formats.json_file import JsonFile, JsonRecord, peek_first_record
from treeler_torch.data.formats.raw_text import stream_text
from treeler_torch.data.formats.semeval import Examples, iter_examples, require_label
from treeler_torch.data.formats.text_detection import is_raw_text
from treeler_torch.data.labels import warn_about_similar_labels
from treeler_torch.data.relations import RelationCorpus, get_sentence_words
from treeler_torch.data.tokenization import Tokenizer
from treeler_torch.errors import InputError

_SENTENCES_PER_CHUNK = 2_000


def has_relations(source: Source) -> bool:
    """Return whether the file has SemEval's marked sentences, or JSON records with tokens and relations."""
    if (file_format := detect_format(source)) is not Format.JSON:
        return file_format is Format.SEMEVAL
    record = peek_first_record(source)
    return tacred.is_tacred_record(record) or (isinstance(record, dict) and {"tokens", "relations"} <= record.keys())


def read_relations(source: Source) -> RelationCorpus:
    """Read a whole labelled file."""
    corpus = _read_labelled(source)
    for items_by_sentence in (corpus.mentions, corpus.relations or ()):
        sentences = [sentence for sentence, items in enumerate(items_by_sentence) for _ in items]
        types = Column.from_values(item.type for items in items_by_sentence for item in items)
        warn_about_similar_labels(types, list(map(corpus.format_sentence_location, sentences)).__getitem__)
    return corpus


def _read_labelled(source: Source) -> RelationCorpus:
    file_format = detect_format(source)
    if file_format is Format.JSON:
        file = JsonFile(source, "sentence")
        corpus = _parse_records(file, list(file.iter_records()))
        for entry in corpus.entries:
            if entry.relations is None:
                missing = "entities" if entry.mentions is None else "relations"
                raise InputError(f"{entry.location}: no list of {missing}, but training and evaluation need one")
        return corpus
    if file_format is not Format.SEMEVAL:
        raise InputError(f"{source.name}:1: neither JSON sentences nor SemEval's, which have <e1> and <e2> in them")
    examples = list(iter_examples(source))
    for example in examples:
        require_label(example)
    return Examples(examples)


def stream_relations(source: Source, tokenizer: Tokenizer | None = None) -> Iterator[RelationCorpus]:
    """Yield a file to predict on, in chunks. Raw text gives entries that have no entities."""
    file_format = detect_format(source)
    if file_format is Format.JSON:
        file = JsonFile(source, "sentence")
        batches = iter_batches(file.iter_records(), _SENTENCES_PER_CHUNK, lambda record: len(record.raw))
        return (_parse_records(file, records) for records in itertools.chain([next(batches, [])], batches))
    if file_format is Format.SEMEVAL:
        return map(Examples, itertools.batched(iter_examples(source), _SENTENCES_PER_CHUNK))
    if file_format is not Format.PLAIN or not is_raw_text(ColumnSample(source)):
        raise InputError(
            f"{source.name}:1: not JSON sentences, SemEval's or raw text; if it is text, add --read-as text"
        )
    return stream_text_entries(source, tokenizer)


def stream_text_entries(text: str | Source, tokenizer: Tokenizer | None = None) -> Iterator[Entries]:
    """Yield raw text in chunks, as entries that have only tokens."""
    for chunk in stream_text(text, tokenizer):
        yield Entries([Entry("the text", {"tokens": tokens}, tokens) for tokens in get_sentence_words(chunk)])


def _parse_records(file: JsonFile, records: Sequence[JsonRecord]) -> Entries:
    if not records:
        raise InputError(f"{file.name}:1: the list has no sentences")
    is_tacred = tacred.is_tacred_record(records[0].value)
    parse, corpus_type = (tacred.parse_record, tacred.TacredEntries) if is_tacred else (fire.parse_record, Entries)
    return corpus_type([parse(record.value, file.format_location(record.number)) for record in records], file, records)
