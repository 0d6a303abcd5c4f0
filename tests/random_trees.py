"""Random bracketed trees as nested lists, `[label, *children]` or `[tag, word]`, with plain recursive functions."""

LABELS = ["S", "NP", "NP-SBJ-1", "NP=2", "VP", "PP-LOC", "ADVP", "PRT"]
LEAVES = [
    ["NN", "cat"],
    ["NN", "10\u00a0µm"],
    ["CD", "#1\u2009"],
    ["-LRB-", "-LRB-"],
    [",", ","],
    [".", "."],
    ["SYM", "*"],
]
TRACE = ["-NONE-", "*T*-1"]


def is_leaf(tree):
    return isinstance(tree[1], str)


def random_tree(random, leaves):
    if len(leaves) == 1 and random.random() < 0.6:
        return leaves[0]
    cuts = sorted(random.sample(range(1, len(leaves)), random.randint(0, min(3, len(leaves) - 1))))
    parts = [leaves[start:end] for start, end in zip([0, *cuts], [*cuts, len(leaves)], strict=True)]
    children = [random_tree(random, part) for part in parts]
    if random.random() < 0.2:
        children.insert(random.randint(0, len(children)), random.choice([TRACE, ["S", ["NP", TRACE], TRACE]]))
    return [random.choice(LABELS), *children]


def random_sentences(random, count):
    return [[LEAVES[0], *random.choices(LEAVES, k=random.randint(0, 11))] for _ in range(count)]


def without_traces(tree):
    if is_leaf(tree):
        return None if tree == TRACE else tree
    children = [child for child in map(without_traces, tree[1:]) if child]
    return [tree[0], *children] if children else None


def text_of(tree, space=lambda: " "):
    children = [tree[1]] if is_leaf(tree) else [text_of(child, space) for child in tree[1:]]
    return f"({tree[0]}{''.join(space() + child for child in children)})"


def brackets_of(tree, start=0):
    """The (start, end, label) of each bracket above the tags, in the order in which they open, and the tree's end."""
    if is_leaf(tree):
        return [], start + 1
    below, end = [], start
    for child in tree[1:]:
        found, end = brackets_of(child, end)
        below += found
    return [(start, end, tree[0]), *below], end
