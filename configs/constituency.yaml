# A linear span parser for any treebank in Penn brackets. docs/constituency.md explains the roles in its templates.
task: constituency
learner: max-margin
epochs: 5
batch_size: {max-margin: 16, log-linear: 16}
learning_rate: {max-margin: 0.04}
min_steps: 50
tagger: pos

# Templates that score the binary tree.
span_features:
  - bias
  # The start
  - first.xpos
  - first.form.lower
  - first[-1].form.lower
  - first[-1].xpos first.xpos
  - first[-1].form.lower first.xpos
  - first[-1].xpos first.form.lower
  - first[-1].form.lower first.form.lower
  - first[-1].form.shape first.form.shape
  - first.form.lower first[+1].xpos
  - first[-2].xpos first[-1].xpos first.xpos
  - first[-1].xpos first.xpos first[+1].xpos
  - first.xpos first[+1].xpos first[+2].xpos
  - first[-2].form.lower first[-1].xpos first.xpos
  # The end
  - last.xpos
  - last.form.lower
  - last[+1].form.lower
  - last.xpos last[+1].xpos
  - last.xpos last[+1].form.lower
  - last.form.lower last[+1].xpos
  - last.form.lower last[+1].form.lower
  - last.form.shape last[+1].form.shape
  - last[-1].xpos last.form.lower
  - last.xpos last[+1].xpos last[+2].xpos
  - last[-1].xpos last.xpos last[+1].xpos
  - last[-2].xpos last[-1].xpos last.xpos
  - last.xpos last[+1].xpos last[+2].form.lower
  # The tags at both
  - first[-1].xpos first.xpos last.xpos last[+1].xpos
  - first[-1].xpos first.xpos last[+1].xpos
  - first[-1].xpos last.xpos last[+1].xpos
  - first.xpos last[+1].xpos last[+2].xpos
  - first[-2].xpos first[-1].xpos last.xpos
  - first[-2].xpos first[-1].xpos last[+1].xpos
  - first.xpos first[+1].xpos last.xpos last[+1].xpos
  - first.xpos last[-1].xpos last.xpos last[+1].xpos
  # The words at both
  - first.form.lower last.form.lower
  - first.form.lower last[+1].form.lower
  - first[-1].form.lower last.form.lower
  - first[-1].form.lower last[+1].form.lower
  - first[-1].form.lower first.xpos last[+1].form.lower
  - first.form.lower last.xpos last[+1].xpos
  - first[-1].xpos first.xpos last[+1].form.lower
  - first[-2].form.shape first[-1].xpos last.form.shape
  - first.form.shape last[+1].xpos last[+2].form.shape
  # The length
  - first.xpos last.xpos count.form
  - first[-1].xpos last[+1].xpos count.form
  - first[-1].xpos first.xpos count.form
  - last.xpos last[+1].xpos count.form
  - first[-1].xpos first.form.lower count.form
  - first.xpos last[+1].form.lower count.form
  # The words inside
  - sequence.xpos
  - sequence.form.shape
  - sequence.form.punct
  - first[-1].xpos sequence.xpos.prefix1 last[+1].xpos
  - first[-1].form.punct sequence.form.punct last[+1].form.punct
  - first.xpos each.xpos
  - each.xpos last[+1].xpos

# Templates that label its spans of several words.
phrase_features:
  - bias
  # The ends
  - first.form.lower
  - last.form.lower
  - first.form.lower last.form.lower
  - first[-1].form.lower first.xpos
  - last.xpos last[+1].form.lower
  - last.form.lower last[+1].form.lower
  - first[-1].xpos first.xpos
  - first.xpos first[+1].xpos
  - last.xpos last[+1].xpos
  - first[-1].xpos first.xpos last[+1].xpos
  - first.xpos last.xpos last[+1].xpos last[+2].xpos
  # The children
  - split.form.lower
  - split[-1].form.lower
  - split[-1].form.lower split.form.lower
  - first.xpos split.form.lower
  - first.xpos split.xpos last.xpos
  - first.xpos split[-1].xpos split.xpos
  - first.xpos split.xpos split[+1].xpos
  - first[-1].xpos first.xpos split.xpos
  - split[-1].xpos split.xpos last.xpos
  - split[-2].xpos split[-1].xpos split.xpos
  # The sibling
  - left_sibling.form.lower first.xpos
  - left_sibling.xpos first[-1].xpos first.xpos
  - left_sibling[-1].xpos left_sibling.xpos first.xpos
  - last.xpos last[+1].xpos right_sibling.xpos
  - first.xpos last[+1].xpos right_sibling.xpos
  - first.xpos last[+1].xpos right_sibling[+1].xpos
  # The words inside
  - first.xpos last.xpos count.form
  - sequence.xpos
  - sequence.xpos last[+1].xpos
  - sequence.form.shape
  - sequence.form.punct
  - first[-1].xpos sequence.xpos.prefix1 last[+1].xpos
  - each.xpos

# Templates that label its single words.
word_features:
  - word.xpos
  - word.form.lower
  - word.form.shape word.xpos
  - word[-1].form.lower word.xpos
  - word[-1].xpos word.form.lower
  - word.xpos word[+1].form.lower
  - word.form.lower word[+1].xpos
  - word[-1].xpos word.xpos word[+1].xpos
  - word[-2].xpos word[-1].xpos word.xpos
  - word.xpos word[+1].xpos word[+2].xpos
  - left_sibling.form.lower word.xpos
  - left_sibling.xpos word[-1].xpos word.xpos
  - left_sibling[-1].xpos left_sibling.xpos word.xpos
  - word.xpos word[+1].xpos right_sibling.xpos
  - word.xpos right_sibling.xpos right_sibling[+1].xpos
  - left_sibling.xpos word.xpos right_sibling.xpos
