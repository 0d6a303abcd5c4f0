# A labelled, projective, first-order dependency parser. docs/parsing.md explains the keys and the templates.
# Templates over a column that the training file leaves empty, or that `ignore` lists, are dropped.
task: parser
projective: true
learner: max-margin
epochs: 6

# Each is joined with the arc's direction, and again with its direction and length.
arc_features:
  # One end
  - head.upos
  - head.form.lower
  - head.form.lower head.upos
  - mod.upos
  - mod.form.lower
  - mod.form.lower mod.upos
  - head[-1].upos head.upos head[+1].upos
  - mod[-1].upos mod.upos mod[+1].upos
  # Both ends
  - head.upos mod.upos
  - head.xpos mod.xpos
  - head.xpos mod.upos
  - head.upos mod.xpos
  - head.form.lower head.upos mod.upos
  - head.upos mod.form.lower mod.upos
  - head.form.lower mod.form.lower
  - head.lemma mod.lemma
  - head.lemma mod.upos
  - head.lemma mod.xpos
  - head.xpos mod.lemma
  - head.upos head.feats mod.upos
  - head.upos mod.upos mod.feats
  - head.upos head.feats mod.upos mod.feats
  - head.upos head.feats.Case mod.upos mod.feats.Case
  - head.upos head.feats.Number head.feats.Gender mod.upos mod.feats.Number mod.feats.Gender
  # The tags around them
  - head.upos head[+1].upos mod[-1].upos mod.upos
  - head[-1].upos head.upos mod[-1].upos mod.upos
  - head.upos head[+1].upos mod.upos mod[+1].upos
  - head[-1].upos head.upos mod.upos mod[+1].upos
  - head[-1].upos head.upos mod.upos
  - head.upos head[+1].upos mod.upos
  - head.upos mod[-1].upos mod.upos
  - head.upos mod.upos mod[+1].upos
  - head[+1].upos mod[-1].upos
  - head[-1].upos mod[-1].upos
  - head[+1].upos mod[+1].upos
  - head[-1].upos mod[+1].upos
  - head.xpos head[+1].xpos mod[-1].xpos mod.xpos
  - head[-1].xpos head.xpos mod[-1].xpos mod.xpos
  - head.xpos head[+1].xpos mod.xpos mod[+1].xpos
  - head[-1].xpos head.xpos mod.xpos mod[+1].xpos
  - head[-1].xpos head.xpos mod.xpos
  - head.xpos head[+1].xpos mod.xpos
  - head.xpos mod[-1].xpos mod.xpos
  - head.xpos mod.xpos mod[+1].xpos
  - head[-2].upos head[-1].upos head.upos mod.upos
  - head.upos head[+1].upos head[+2].upos mod.upos
  - head.upos mod[-2].upos mod[-1].upos mod.upos
  - head.upos mod.upos mod[+1].upos mod[+2].upos
  # The words around them
  - head[-1].form.lower head.upos mod.upos
  - head.upos head[+1].form.lower mod.upos
  - head.upos mod[-1].form.lower mod.upos
  - head.upos mod.upos mod[+1].form.lower
  - head.upos mod[-2].form.lower mod.upos
  - head.form.lower mod[-1].form.lower mod.upos
  # The words between them
  - between.upos
  - head.upos between.upos
  - between.upos mod.upos
  - between.lemma mod.upos
  - head.upos between.upos mod.upos
  - head.xpos between.xpos mod.xpos
  - head.lemma between.upos mod.upos
  - head.upos between.upos mod.lemma
  - head.upos between.upos between[+1].upos mod.upos
  - head[-1].upos head.upos between.upos mod.upos
  - head.upos head[+1].upos between.upos mod.upos
  - head.upos between.upos mod[-1].upos mod.upos
  - head.upos between.upos mod.upos mod[+1].upos

# Relation templates, which may also read the rest of the tree.
label_features:
  # The two ends
  - bias
  - mod.upos
  - mod.xpos
  - mod.form.lower
  - mod.lemma mod.upos
  - mod.upos mod.feats
  - mod.upos mod.form.lower.prefix3
  - mod.upos mod.form.lower.suffix2
  - mod.upos mod.form.lower.suffix3
  - head.lemma
  - head.upos head.feats mod.upos
  - head.upos mod.upos
  - head.xpos mod.xpos
  - head.form.lower mod.upos
  - head.form.lower.suffix2 mod.upos
  - head.form.shape mod.form.shape
  - head.upos mod.form.lower
  - head.lemma mod.lemma
  # With the arc's direction
  - left_head.upos right_head.upos
  - left_head.upos right_head.upos mod.upos
  - left_head.xpos right_head.xpos mod.xpos
  - left_head.lemma right_head.lemma mod.upos
  - left_head.upos right_head.upos mod.upos mod.feats.Case
  - left_head.upos mod.form.lower
  # The words around them
  - head.upos mod[-1].upos mod.upos
  - head.upos mod.upos mod[+1].upos
  - head[-1].upos head.upos mod.upos
  - head.upos head[+1].upos mod.upos
  - mod[-1].form.lower mod.upos
  - mod.upos mod[+1].form.lower
  - mod[-2].upos mod[-1].upos mod.upos
  - mod.upos mod[+1].upos mod[+2].upos
  # The modifier's children
  - first_child.form.lower
  - head.lemma first_child.lemma
  - head.upos mod.upos first_child.form.lower
  - left_head.upos right_head.upos mod.upos first_child.upos
  - head.upos mod.upos last_child.upos
  - mod.upos first_child.upos first_child[+1].upos last_child.upos
  - head.upos mod.upos first_child.upos second_child.upos
  - mod.upos second_child.form.lower
  - second_child.xpos second_child.feats
  - mod.upos left_child.form.lower
  - mod.upos right_child.upos
  - head.upos mod.upos left_child.upos right_child.upos
  - mod.xpos first_child.xpos left_child.xpos
  # Its siblings and grandparent
  - grandparent.upos head.upos mod.upos
  - head.upos mod.upos left_sibling.upos
  - head.upos mod.upos right_sibling.upos
  - left_head.upos right_head.upos mod.upos left_sibling.upos right_sibling.upos
  - mod.upos left_sibling.form.lower
  - mod.upos right_sibling.form.lower
  - head.xpos mod.upos right_sibling.lemma
