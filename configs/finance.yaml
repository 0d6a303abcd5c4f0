# The recommended extractor for English financial news, with FIRE's types. docs/extraction.md explains the keys.
# Set `parser` to a trained parser's directory, or to a treebank.
extends: relations
entity_config: finance-entities
gazetteers: {lexicon: "builtin:finance/words.tsv"}
grammar: builtin:finance/grammar.yaml
min_probability: 0.3

extra_features:
  # Word classes, such as rises and falls, near the entities
  - between.lexicon
  - lead.lexicon
  - first.type between.lexicon
  - pair.types between.lexicon
  - pair.types between.lexicon second_start[-1].masked
  - pair.types gap.lexicon
  - pair.types before.lexicon
  - pair.types lead.lexicon
  - pair.types after.lexicon
  - pair.types second[+1].lexicon
  - pair.types first[+1].lexicon second_start[-1].masked
  - pair.types first.lexicon second.lexicon
  - pair.types first_start[-1].masked second_start[-1].masked pair.inner
  # The trigger on the path, and its voice
  - top.lexicon
  - node.lexicon
  - pair.types node.lexicon
  - pair.types path.lexicon path.markers
  - pair.types top.lexicon top.voice
  - pair.types top.lexicon top.left top.right
  - pair.types top.lexicon top.voice path.markers
  - pair.types top.upos top.entity path.core
  - pair.types step.marked step_head.lexicon
