# Relations between entities, for FIRE's JSON or SemEval's records. docs/extraction.md explains the keys and the roles.
# Set `parser` to a trained parser's directory, or to a treebank.
task: relations
syntax: weighted
learner: log-linear
learning_rate: {log-linear: 0.1}
epochs: 8
min_steps: 100

# Templates over one entity, which score it as the head and as the tail of each relation.
entity_features:
  - entity.form.lower
  - entity.form.lower.prefix3
  - entity.form.lower.prefix4
  - entity.form.lower.prefix5
  - entity.form.lower.prefix6
  - entity.form.lower.suffix2
  - entity.form.lower.suffix3
  - entity.form.lower.suffix4
  - entity_text.form.lower
  - entity_word.form.lower

word_features:
  # Where the two stand among the sentence's entities
  - pair.types
  - pair.distance
  - pair.types pair.distance
  - pair.types pair.entities
  - pair.types pair.inner
  - pair.rank
  - pair.types pair.rank
  - pair.types pair.rank first.count second.count
  - pair.types first.count second.count
  - pair.lists
  - pair.types pair.lists
  - pair.types pair.list_distance
  - pair.types pair.order
  - pair.types first.previous
  - pair.types first.next
  - pair.types second.previous
  - pair.types second.next
  # Their words
  - pair.types first.form.lower
  - pair.types second.form.lower
  - pair.types first_word.form.lower
  - pair.types second_word.form.lower
  - first.form.lower.prefix4
  - second.form.lower.prefix4
  - first.form.lower.prefix5 second.form.lower.prefix5
  # Their neighbours
  - pair.types first_start[-1].masked
  - pair.types first[+1].masked
  - pair.types second_start[-1].masked
  - pair.types second[+1].masked
  - pair.types first_start[-2].masked first_start[-1].masked
  - pair.types second_start[-2].masked second_start[-1].masked
  - pair.types first[+1].masked first[+2].masked
  - pair.types first[+1].masked second_start[-1].masked
  - pair.types first_start[-1].masked second_start[-1].masked
  - pair.types first_list[-1].masked
  - pair.types second_list[-1].masked
  - pair.types before.masked.prefix5
  - pair.types after.masked.prefix5
  # The words between them
  - gap.masked
  - pair.types gap.masked
  - pair.types gap.upos
  - pair.types list_gap.masked
  - between.masked
  - pair.types between.masked.prefix5
  - pair.types between.form.lower.prefix4
  - first.type between.form.lower.prefix4
  - second.type between.form.lower.prefix4
  - pair.types between.masked between[+1].masked
  - pair.types trail.masked.prefix5
  - pair.types lead.masked.prefix5

# Each has the probability of its path as its value.
path_features:
  - tree.rank
  - pair.types tree.rank
  # Whole paths
  - path.links
  - path.core_marked
  - path.core_length
  - pair.types path.marked
  - pair.types path.core
  - pair.types path.core_marked
  - pair.types path.length
  - pair.types path.core_length
  - pair.types path.shape
  - pair.types path.markers
  - pair.types path.entity
  - pair.types path.masked.prefix5 path.markers
  - first.form.lower path.markers
  - second.form.lower path.markers
  # Their tops and ends
  - pair.types top.form.lower.prefix4
  - top.form.lower.prefix4 top.left
  - top.form.lower.prefix4 top.right
  - pair.types top.left top.right
  - pair.types top.masked.prefix5 top.left
  - pair.types top.masked.prefix5 top.right
  - pair.types first_head.link
  - pair.types second_head.link
  # Their arcs and words
  - pair.types step.marked
  - pair.types step.marked step_head.masked.prefix5
  - step.entity step.link step_head.entity
  - node.form.lower
  - pair.types node.masked.prefix5
