# An entity tagger that reads only the words. docs/tagging.md explains the keys, and docs/features.md the templates.
task: tagger
target: entity
learner: log-linear
epochs: 8
patience: 8  # F1 on a dev file is noisy, and an epoch is cheap
learning_rate: {log-linear: 0.07}
min_steps: 100
group_by_length: true
miss_cost: 1.5

features:
  - bias
  # The word and its spelling
  - word.form
  - word.form.lower
  - word.form.shape
  - word.form.lower.prefix1
  - word.form.lower.prefix2
  - word.form.lower.prefix3
  - word.form.lower.prefix4
  - word.form.lower.suffix1
  - word.form.lower.suffix2
  - word.form.lower.suffix3
  - word.form.lower.suffix4
  - word.form.lower.suffix5
  - word.form.shape word.form.lower.suffix2
  # Its neighbours
  - word[-2].form.lower
  - word[-1].form.lower
  - word[+1].form.lower
  - word[+2].form.lower
  - word[-1].form.lower.suffix3
  - word[+1].form.lower.suffix3
  - word[-2].form.shape
  - word[+2].form.shape
  - word[-1].form.shape word.form.shape
  - word.form.shape word[+1].form.shape
  - word[-1].form.shape word.form.shape word[+1].form.shape
  # Pairs
  - word[-2].form.lower word[-1].form.lower
  - word[-1].form.lower word.form.lower
  - word.form.lower word[+1].form.lower
  - word[+1].form.lower word[+2].form.lower
  - word[-1].form.lower word.form.shape
  - word.form.shape word[+1].form.lower
  # Their usual casing in the training data: a capital on a usually lower-case word is weak evidence
  - word.usual_case word.form.shape
  - word[-1].usual_case word[-1].form.shape
  - word[+1].usual_case word[+1].form.shape
  - word[-1].form.shape word.usual_case word.form.shape
  - word.usual_case word.form.shape word[+1].form.shape
  # Their most frequent tags in the training data
  - word.usual_tags
  - word.usual_tag word.form.shape
  - word[-1].usual_tag
  - word[+1].usual_tag
  - word[-1].form.lower word.usual_tag
  - word.usual_tag word[+1].form.lower
  - word[-1].usual_tag word.usual_tag
  - word.usual_tag word[+1].usual_tag
