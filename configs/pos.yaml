# A part-of-speech tagger that reads only the words. docs/tagging.md explains the keys, and docs/features.md the templates.
task: tagger
target: upos
learner: log-linear
epochs: {log-linear: 3, max-margin: 8, perceptron: 8}
learning_rate: {log-linear: 0.16}
batch_size: {log-linear: 128, max-margin: 128}
min_steps: 100
min_gradient: 0.02
group_by_length: true

features:
  - bias
  # The word and its spelling
  - word.form
  - word.form.lower
  - word.form.shape
  - word.form.prefix1
  - word.form.lower.prefix2
  - word.form.lower.prefix3
  - word.form.lower.prefix4
  - word.form.lower.prefix5
  - word.form.lower.suffix1
  - word.form.lower.suffix2
  - word.form.lower.suffix3
  - word.form.lower.suffix4
  - word.form.lower.suffix5
  - word.form.lower.suffix6
  - word.form.lower.prefix2 word.form.lower.suffix2
  - word.form.shape word.form.lower.suffix1
  - word.form.shape word.form.lower.suffix2
  - word.form.shape word.form.length
  # Its neighbours
  - word[-2].form.lower
  - word[-1].form.lower
  - word[+1].form.lower
  - word[+2].form.lower
  - word[-1].form.lower.suffix3
  - word[+1].form.lower.suffix3
  - word[-1].form.lower.suffix2
  - word[+1].form.lower.suffix2
  - word[-1].form.shape word.form.shape
  - word.form.shape word[+1].form.shape
  - word[-1].form.shape word.form.shape word[+1].form.shape
  # Pairs
  - word[-2].form.lower word[-1].form.lower
  - word[-1].form.lower word.form.lower
  - word.form.lower word[+1].form.lower
  - word[+1].form.lower word[+2].form.lower
  - word[-1].form.lower word[+1].form.lower
  - word[-1].form.lower word.form.lower.suffix2
  - word.form.lower word[+1].form.lower.suffix2
  # Lexicon features
  - word.usual_tag
  - word.usual_tags
  - word.usual_case word.form.shape
  - word[-1].usual_tags
  - word[+1].usual_tags
  - word[+1].usual_tag word[+2].usual_tag
  - word.form.lower word[+1].usual_tag
