# The parser that `relations` trains when it is given a treebank: probabilistic, and for words with no tags.
extends: parser-first-order
learner: log-linear
own_tags: [upos]
gold_weights: false
min_steps: 100
