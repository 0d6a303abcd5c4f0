from random import Random

import numpy as np
import pytest

from tests.random_trees import brackets_of, random_sentences, random_tree, text_of, without_traces
from treeler_torch.data.brackets.trees import Brackets, format_trees, get_category, strip_indices
from treeler_torch.data.corpus import Column, Sentences
from treeler_torch.data.files import Chunk, Source
from treeler_torch.data.formats.bracket_scanner import MAX_DEPTH, MAX_WORDS
from treeler_torch.data.formats.brackets import BracketFile, read_brackets, stream_brackets
from treeler_torch.data.formats.detection import Format, detect_format
from treeler_torch.errors import InputError

GOOD = "( (S (NP (NN cat)) (VP (VBZ sits))) )\n"


@pytest.fixture
def source(tmp_path):
    def source(text, name="trees.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return Source(tmp_path / name)

    return source


def rewrite_corpus(corpus):
    return format_trees(corpus, Brackets.from_corpus(corpus))


@pytest.mark.parametrize("seed", range(4))
def test_random_trees_in_any_layout_read_and_write_back(seed, source):
    random = Random(seed)
    trees = [random_tree(random, leaves) for leaves in random_sentences(random, 60)]
    outers = random.choices(["", "ROOT", "TOP", None], k=len(trees))
    wrapped = [tree if outer is None else [outer, tree] for tree, outer in zip(trees, outers, strict=True)]

    def space():
        return random.choice([" ", "  ", "\t", "\n    ", "\r\n", "\n \n"])

    corpus = read_brackets(source("\ufeff" * (seed % 2) + space().join(text_of(tree, space) for tree in wrapped)))
    assert rewrite_corpus(corpus) == [text_of(without_traces(tree)) for tree in wrapped]
    starts, ends, labels = Brackets.from_corpus(corpus)
    expected = [brackets_of(without_traces(tree), start)[0] for tree, start in zip(trees, corpus.offsets, strict=False)]
    assert list(zip(starts, ends, labels.map_to_array(str, object), strict=True)) == [
        each for tree in expected for each in tree
    ]
    assert rewrite_corpus(corpus.select(np.array([7, 2]))) == [rewrite_corpus(corpus)[7], rewrite_corpus(corpus)[2]]


def test_chunks_may_end_within_a_tree(source, monkeypatch):
    text = "\ufeff" + "( (S\n(NP (NN\ncat))\n(VP (VBZ sits)\n)))\n" * 40
    monkeypatch.setattr("treeler_torch.data.files._BLOCK_BYTES", 13)
    monkeypatch.setattr("treeler_torch.data.formats.brackets._LINES_PER_CHUNK", 2)
    chunks = list(stream_brackets(source(text)))
    assert len(chunks) > 20
    assert [tree for chunk in chunks for tree in rewrite_corpus(chunk)] == ["( (S (NP (NN cat)) (VP (VBZ sits))))"] * 40
    assert chunks[-1].format_location(-1).endswith(":199")
    with pytest.raises(InputError, match=":201: the tree that starts here is never closed"):
        list(stream_brackets(source(text + "( (S\n(NN cat)\n")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My treebank\n" + GOOD, ":1: 'My' is outside any tree"),
        (GOOD + "(S (NN cat)))\n", r":2: a \) that closes nothing"),
        (GOOD + "(S (NP the cat))", ":2: 'the' has no tag of its own"),
        (GOOD + "(S (DT the)\ncat)", ":3: 'cat' has no tag of its own"),
        (GOOD + "(S (NN cat) (-RRB- )))", ":2: a bracket with nothing in it"),
        (
            GOOD + "( (S (NN cat))\n" + GOOD,
            r":3: a bracket with no label, inside the tree that starts at .*:2; is a \)",
        ),
        (GOOD + "(S (NN cat)\n(S (NN dog))", ":2: the tree that starts here is never closed"),
        (GOOD + "( (S (-NONE- *)) )", ":2: a tree with no words"),
        (GOOD + "(S" + " (NN cat)" * (MAX_WORDS + 1) + ")", ":2: .* has over 10,000 words"),
        (GOOD + "(S " * (MAX_DEPTH + 1) + "(NN cat)", ":2: .* over 10,000 brackets deep"),
    ],
    ids=lambda value: value[-25:],
)
def test_error_has_line_number(text, message, source):
    with pytest.raises(InputError, match="trees.txt" + message):
        read_brackets(source(text))


def test_tree_at_the_size_limits_is_read(source):
    text = "(S " * MAX_DEPTH + " ".join(["(NN cat)"] * MAX_WORDS) + ")" * MAX_DEPTH
    assert rewrite_corpus(read_brackets(source(text))) == [text]


def test_damaged_text_is_rejected_or_else_reads_consistently():
    random, read = Random(0), 0
    for leaves in random_sentences(random, 1500):
        text = list(text_of(["", random_tree(random, leaves)]) + GOOD)
        for _ in range(random.randint(1, 2)):
            index = random.randrange(len(text))
            text[index : index + random.randint(0, 2)] = random.choice(["", "(", ")", " ", "\n", "é", "-NONE-"])
        try:
            corpus = BracketFile(Chunk("".join(text).encode(), "fuzz"))
        except InputError as error:
            assert str(error).startswith("fuzz:")
            continue
        once = rewrite_corpus(corpus)
        assert rewrite_corpus(BracketFile.from_trees(Column.from_values(once))) == once
        read += 1
    assert 100 < read < 1400


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GOOD, True),
        ("(ROOT\r\n  (S\r\n    (NP (NN cat))))", True),
        ("A title\n\n" + GOOD, True),
        ("(A) The first panel (see above).\n(Smith (2001) agrees.)", False),
        ("(\n(\nsee\nabove\n)\n)\n", False),
        ("(\t-LRB-\nsee\tVB\n)\t-RRB-\n", False),
    ],
)
def test_brackets_are_distinguished_from_text_and_tokens(text, expected, source):
    assert (detect_format(source(text)) is Format.BRACKETS) == expected


def test_any_word_is_written_so_that_it_reads_back():
    corpus = Sentences([{"form": ["f(x)", "New York", ""], "xpos": ["NN", "(", "_"]}])
    (tree,) = format_trees(corpus, Brackets(np.array([0]), np.array([2]), Column.from_values(["S NP"])))
    assert tree == "( (S (NP (NN f-LRB-x-RRB-) (-LRB- New\u00a0York))) (_ _))"
    assert BracketFile.from_trees(Column.from_values([tree]))["form"][0] == "f(x)"


def test_labels_lose_their_indices_or_all_but_their_category():
    labels = ["NP-SBJ-1", "PP-LOC=2", "S-TPC-1-HLN", "-X-", "S1"]
    assert list(map(strip_indices, labels)) == ["NP-SBJ", "PP-LOC", "S-TPC-HLN", "-X-", "S1"]
    assert list(map(get_category, labels)) == ["NP", "PP", "S", "-X", "S1"]


@pytest.mark.parametrize(
    ("split", "trees", "longest", "over_100"),
    [("train", 18_951, 376, 51), ("dev", 2_780, 257, 5), ("test", 9_099, 205, 16)],
)
def test_craft_has_its_published_counts(split, trees, longest, over_100, corpora):
    corpus = read_brackets(Source(corpora / f"craft/{split}.mrg"))
    assert (len(corpus), corpus.lengths.max(), (corpus.lengths > 100).sum()) == (trees, longest, over_100)


def test_id_node_beside_a_tree_is_no_word(source):
    corpus = read_brackets(source("( (S (ID he) (VBD left))\n  (ID DIARY,1.1))\n"))
    assert rewrite_corpus(corpus) == ["( (S (ID he) (VBD left)))"]
