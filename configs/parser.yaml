# The most accurate parser: siblings and grandchildren on pruned arcs, crossing arcs, and a tagger for untagged input.
# docs/parsing.md explains the keys.
extends: parser-first-order
own_tags: [upos, xpos, feats]
template_dropout: 0.3
prediction_min_marginal: 0.002
learning_rate: {max-margin: 0.02, log-linear: 0.05}
batch_size: {max-margin: 16, log-linear: 16}

# A log-linear first-order model, whose most probable arcs are the candidates.
pruner_features:
  - mod.form.lower
  - head.form.lower
  - head.upos mod.upos
  - head.xpos mod.xpos
  - head.form.lower mod.upos
  - head.upos mod.form.lower
  - head.upos head.feats.syntactic mod.upos mod.feats.syntactic
  - head.upos head.feats.agreement mod.upos mod.feats.agreement
  - head.upos head[+1].upos mod[-1].upos mod.upos
  - head[-1].upos head.upos mod[-1].upos mod.upos
  - head.upos head[+1].upos mod.upos mod[+1].upos
  - head[-1].upos head.upos mod.upos mod[+1].upos
  - head[-1].upos head.upos mod.upos
  - head.upos head[+1].upos mod.upos
  - head.upos mod[-1].upos mod.upos
  - head.upos mod.upos mod[+1].upos
  - head.upos mod[-2].upos mod.upos
  - head.upos between.upos mod.upos

# Added to those of parser-first-order, where they would be too slow on unpruned arcs.
extra_arc_features:
  - head.upos between.form.punct mod.upos
  - head.xpos between.form.punct between[+1].upos mod.xpos
  - head.upos head.feats between.upos mod.upos
  - head.upos between.upos mod.upos mod.feats
  - head.form.lower.suffix2 head.upos mod.upos
  - head.upos mod.form.lower.suffix2 mod.upos
  - head.form.lower.suffix2 head.upos mod.form.lower.suffix2 mod.upos
  - head.form.lower.prefix4 mod.upos
  - head.upos mod.form.lower.prefix4
  - head.form.shape head.upos mod.form.shape mod.upos
  - head[-1].form.lower mod[-1].form.lower
  - head[-2].form.lower head.upos mod.upos
  - head.upos mod.upos mod[+2].form.lower
  - head.upos head[+2].form.lower mod.upos
  - head[-1].upos head.upos head[+1].upos mod[-1].upos mod.upos mod[+1].upos
  - head.upos head[+1].upos mod.form.lower
  - head[-1].upos head.upos mod.form.lower
  - head.lemma mod[-1].upos mod.upos
  - head.lemma mod.upos mod[+1].upos
  - head[-1].feats head.upos mod.upos
  - head.upos mod[-1].feats mod.upos
  - head.upos head[+1].feats mod.upos
  - head.upos mod[+1].feats mod.upos
  - head.upos head.feats.syntactic mod.upos mod.feats.syntactic
  - head.upos head.feats.syntactic mod.upos
  - head.upos mod.upos mod.feats.syntactic
  - head.upos head.feats.agreement mod.upos mod.feats.agreement
  - head.upos head.feats.Number head.feats.Person mod.upos mod.feats.Case mod.feats.Number mod.feats.Person
  - head.lemma mod.upos mod.feats.syntactic
  - head.upos head.feats.syntactic mod.lemma
  - head.upos mod[-1].upos mod[-1].feats.syntactic mod.upos mod.feats.syntactic
  - head.upos mod.upos mod.feats.syntactic mod[+1].upos mod[+1].feats.syntactic
  - head.upos between.upos between.feats.syntactic mod.upos mod.feats.syntactic

# An arc, and the child of its head that comes just before the modifier, counting outward.
sibling_features:
  - head.upos sibling.upos mod.upos
  - head.xpos sibling.xpos mod.xpos
  - sibling.upos mod.upos
  - sibling.xpos mod.xpos
  - sibling.form.lower mod.upos
  - sibling.upos mod.form.lower
  - sibling.form.lower mod.form.lower
  - head.upos sibling.upos
  - head.form.lower sibling.upos mod.upos
  - head.upos sibling.form.lower mod.upos
  - head.upos sibling.upos mod.form.lower
  - head.upos sibling.upos mod[-1].upos mod.upos
  - head.upos sibling.upos mod.upos mod[+1].upos
  - sibling[-1].upos sibling.upos mod.upos
  - sibling.upos sibling[+1].upos mod.upos
  - sibling.upos sibling.feats.Case mod.upos mod.feats.Case
  - head[-1].upos head.upos sibling.upos mod.upos
  - head.upos head[+1].upos sibling.upos mod.upos
  - head.upos sibling[-1].upos sibling.upos mod.upos
  - head.upos sibling.upos sibling[+1].upos mod.upos
  - sibling[-1].upos sibling.upos mod[-1].upos mod.upos
  - sibling.upos sibling[+1].upos mod.upos mod[+1].upos
  - sibling.upos sibling[+1].upos mod[-1].upos mod.upos
  - sibling.upos sibling.feats mod.upos
  - sibling.upos mod.upos mod.feats
  - head.upos head.feats sibling.upos mod.upos
  - head.lemma sibling.upos
  - head.upos sibling.lemma
  - sibling.upos mod[-1].form.lower mod.upos
  - sibling[-1].form.lower sibling.upos mod.upos
  - head.upos sibling.upos sibling.feats.syntactic mod.upos mod.feats.syntactic
  - head.upos head.feats.syntactic sibling.upos mod.upos

# An arc, and its modifier's farthest child on each side.
grandchild_features:
  - head.upos mod.upos grandchild.upos
  - head.xpos mod.xpos grandchild.xpos
  - head.upos grandchild.upos
  - mod.upos grandchild.upos
  - head.form.lower grandchild.form.lower
  - mod.form.lower grandchild.form.lower
  - head.upos grandchild.form.lower
  - head.form.lower grandchild.upos
  - mod.upos grandchild.form.lower
  - mod.form.lower grandchild.upos
  - head.upos mod.upos grandchild.form.lower
  - head.lemma mod.upos grandchild.lemma
  - head.upos mod.upos grandchild[-1].upos grandchild.upos
  - head.upos mod.upos grandchild.upos grandchild[+1].upos
  - head.upos mod.upos grandchild.upos grandchild[+1].form.lower
  - head[-1].upos head.upos mod.upos grandchild.upos
  - head.upos head[+1].upos mod.upos grandchild.upos
  - head.upos mod[-1].upos mod.upos grandchild.upos
  - head.upos mod.upos mod[+1].upos grandchild.upos
  - head.upos mod.lemma grandchild.upos
  - head.lemma mod.upos grandchild.upos
  - head.upos mod.lemma grandchild.lemma
  - head.xpos mod.xpos grandchild.lemma
  - head.upos head.feats mod.upos grandchild.upos
  - head.upos mod.upos mod.feats grandchild.upos
  - head.upos mod.upos grandchild.upos grandchild.feats
  - head.upos grandchild[-1].form.lower grandchild.upos
  - head[-1].form.lower head.upos grandchild.form.lower
  - head.upos head.feats.Case mod.upos mod.feats.Case grandchild.upos
  - head.upos mod.upos mod.feats.syntactic grandchild.upos grandchild.feats.syntactic
  - head.upos head.feats.syntactic mod.upos mod.feats.syntactic grandchild.lemma

# Beside those of parser-first-order: case, agreement and voice, and the function words after the modifier.
extra_label_features:
  - mod.upos mod.feats.syntactic
  - mod.feats.Case
  - head.upos head.feats.syntactic
  - head.upos head.feats.syntactic mod.upos mod.feats.syntactic
  - head.feats.Case mod.feats.Case left_head.upos
  - head.lemma mod.feats.Case
  - head.upos mod.lemma mod.feats.Case
  - head.feats.Voice head.feats.VerbForm mod.feats.Case
  - head.feats.Number head.feats.Person mod.feats.Case mod.feats.Number mod.feats.Person
  - head.upos head.feats.agreement mod.upos mod.feats.agreement
  - head.feats mod.feats.Case
  - head.upos mod.feats.Case mod.feats.Animacy mod.feats.Definite
  - mod.feats.Case first_child.lemma
  - mod.upos last_child.lemma
  - mod.upos right_child.lemma
  - mod.upos mod.feats.syntactic first_child.upos first_child.feats.syntactic
  - mod.upos mod.feats.syntactic left_sibling.upos left_sibling.feats.syntactic
  - mod.upos mod.feats.syntactic right_sibling.upos right_sibling.feats.syntactic
  - mod.feats.Case head[+1].feats
  - head.form.lower.suffix3 mod.form.lower.suffix2
  - mod.upos mod.form.lower.suffix1
  - head.lemma mod.upos mod.feats.syntactic first_child.lemma
  - left_head.upos right_head.upos mod.upos mod.feats.syntactic
  - mod.upos mod[-1].upos mod[-1].feats.syntactic
  - mod.upos mod[+1].upos mod[+1].feats.syntactic
  - head.upos mod.upos mod.feats
  - head[+1].form.lower mod.upos mod.feats.Case
  - head[-1].form.lower mod.upos mod.feats.Case

# Crossing arcs. A word may leave its `old_head` for a nearby `head`: these score the arc, whether it is new or not,
reattach_arc_features:
  - head.upos mod.upos
  - head.xpos mod.xpos
  - head.lemma mod.upos
  - head.upos mod.lemma
  - head.lemma mod.lemma
  - head.upos head.feats mod.upos
  - head.upos head.feats.syntactic mod.upos mod.feats.syntactic
  - head.upos head.feats.agreement mod.upos mod.feats.agreement
  - head.upos head.feats.Case mod.upos mod.feats.Case
  - head.upos head.feats.Number head.feats.Gender mod.upos mod.feats.Number mod.feats.Gender
  - head.upos mod.upos first_child.lemma
  - head.lemma first_child.lemma
  - head.upos mod.upos first_child.upos
  - head.upos head.feats.syntactic mod.upos first_child.upos

# and these score the move.
reattach_move_features:
  - bias
  - mod.upos
  - mod.lemma
  - head.lemma
  - head.upos mod.upos
  - head.xpos mod.xpos
  - head.lemma mod.upos
  - head.upos head.feats.syntactic mod.upos mod.feats.syntactic
  - head.upos head.feats.agreement mod.upos mod.feats.agreement
  - head.upos mod.upos first_child.lemma
  - head.upos head_child.lemma mod.upos
  - head_child.lemma first_child.lemma
  - head.upos head[+1].upos mod.upos
  - head[-1].upos head.upos mod.upos
  - head.upos mod[-1].upos mod.upos
  - head.upos mod.upos mod[+1].upos
  - old_head.upos mod.upos
  - old_head.upos head.upos mod.upos
  - old_head.xpos head.xpos mod.xpos
  - old_head.lemma head.upos mod.upos
  - old_head.upos mod.lemma
  - old_head.upos old_head.feats.syntactic mod.upos mod.feats.syntactic
  - old_head.upos mod.upos first_child.lemma
  - old_head.upos mod.upos first_child.upos
  - old_head.upos mod.upos left_sibling.upos right_sibling.upos
  - head.upos mod.upos left_sibling.lemma
  - head.upos mod.upos right_sibling.lemma
