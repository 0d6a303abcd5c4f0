"""The parts of the `ud` stages that need no trained weights."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treeler_torch.data.concatenation import concatenate_corpora
from treeler_torch.data.corpus import Sentences
from treeler_torch.data.files import Chunk
from treeler_torch.data.formats.conllu import ConlluFile
from treeler_torch.data.formats.treebank_text import add_token_columns, join_tokens, list_tokens
from treeler_torch.tasks.ud import morphology
from treeler_torch.tasks.ud.characters import Characters
from treeler_torch.tasks.ud.edits import EditIndex, learn_edits
from treeler_torch.tasks.ud.rewriter import build_lemma_corpus
from treeler_torch.tasks.ud.tokenizer import _find_heading_ends
from treeler_torch.workflows.config import read_config
from treeler_torch.workflows.run import Run

WORDS = st.text("abcAB", min_size=1, max_size=6)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=8))
def test_a_repeated_lemma_is_a_candidate_of_its_form(pairs):
    index = EditIndex(learn_edits(dict.fromkeys(pairs, 2)))
    assert all(lemma in index.list_candidates(form) for form, lemma in pairs)


def test_edits_generalise_unless_they_occurred_once():
    index = EditIndex(learn_edits({("gemacht", "machen"): 1, ("gesagt", "sagen"): 1, ("war", "sein"): 1}))
    assert set(index.list_candidates("Gefragt")) == {"gefragt", "Gefragt", "fragen"}
    assert set(index.list_candidates("war")) == {"war"}


@pytest.mark.parametrize("lemma", ["«", '"'])
def test_lemmas_keep_typographic_quotes_if_the_treebank_does(lemma):
    config = read_config(read_config("ud").settings.lemmatizer, {"hash_bits": 12})
    corpus = build_lemma_corpus(Sentences([{"form": ["«", "cats"], "lemma": [lemma, "cat"]}] * 2))
    lemmatizer = Run().fit(config.task.from_corpus(config.settings, corpus), config.training, corpus)
    assert lemmatizer.rewrite(Sentences([{"form": ["cats", "«", '"']}])).tolist() == ["cat", lemma, '"']


def test_the_rarest_of_too_many_tags_become_the_nearest(monkeypatch):
    monkeypatch.setattr(morphology, "_MAX_TAGS", 3)
    rows = [("NOUN", "A=1|B=1"), ("NOUN", "C=1"), ("VERB", "A=1|B=1|C=2")] * 2 + [("NOUN", "A=1|B=1|C=2")]
    upos, feats = map(list, zip(*rows, strict=True))
    tags = morphology.split_tags(morphology.join_tags(Sentences([{"form": upos, "upos": upos, "feats": feats}])))
    assert (tags["upos"].tolist(), tags["feats"].tolist()) == (upos, [*feats[:-1], "A=1|B=1"])


def test_treebank_text_has_its_spaces_paragraphs_and_multiword_tokens():
    def format_line(word_id, form, misc="_"):
        return "\t".join([word_id, form, *"_" * 7, misc])

    lines = [
        *(format_line("1-2", "du", "A=B|SpaceAfter=No"), format_line("1", "de"), format_line("2", "le")),
        *(format_line("2.1", "x"), format_line("3", "!"), "", format_line("1", "a b"), "", "# newpar id = 2"),
        *(format_line("1", "_"), ""),
    ]
    treebank = add_token_columns(ConlluFile(Chunk("\r\n".join(lines).encode(), "test")))
    text, tokens = join_tokens(list_tokens(concatenate_corpora([treebank, Sentences([{"form": ["c", "d"]}])])))
    assert text == "du! a b\n\n_ c d\n"
    assert (tokens.ends[tokens.ends_sentence].tolist(), tokens.multiwords) == ([3, 7, 10, 14], {0: ["de", "le"]})


def test_runs_have_neighbours_only_within_their_paragraph():
    characters = Characters("ab1 中文\n\nc", [(0, 8), (8, 9)])
    assert characters.lengths.tolist() == [3, 2, 1]
    assert characters["run"].tolist() == ["ab", "ab", "1", "中", "文", "c"]
    assert characters["next_run"].tolist()[1:] == ["1", "中", "文", "", ""]
    np.testing.assert_array_equal(characters.indices[characters.ends_paragraph], [5, 8])


def test_a_short_line_is_a_heading_unless_it_was_wrapped():
    assert list(_find_heading_ends("Opening hours\nWe open at nine today.")) == [14]
    assert list(_find_heading_ends("Opening hours\nare from nine until five.")) == []
    assert list(_find_heading_ends("We met the new\nMayor of Leeds on\nMonday at the hall")) == []
