# From raw text to all the columns of CoNLL-U. docs/ud.md explains the stages and the keys.
# The keys outside the sections are those of the parser.
extends: parser
task: ud
own_tags: []
prediction_min_marginal: 0.01

# Tokens and sentences: a chain over the characters between two spaces.
characters:
  task: ud-tokenizer
  target: boundary
  learner: log-linear
  epochs: 4
  learning_rate: 0.2
  batch_size: 1024
  min_steps: 100
  min_gradient: 0.01
  group_by_length: true
  features:
    - bias
    # Characters
    - word.char
    - word[-1].char
    - word[+1].char
    - word[-2].char word[-1].char
    - word[-1].char word.char
    - word.char word[+1].char
    - word[+1].char word[+2].char
    - word[-1].char word[+1].char
    - word[-2].char word[-1].char word.char
    - word[-1].char word.char word[+1].char
    - word.char word[+1].char word[+2].char
    - word[-1].char word.char word[+1].char word[+2].char
    - word[+1].char word[+2].char word[+3].char
    - word.category word[+1].category
    - word[-1].category word.category word[+1].category word[+2].category
    - word[-1].category word.char word[+1].category
    - word.category word[+1].char word[+2].category
    # The text between the spaces
    - word.chunk_marks word.spacing word.char.shape word[+1].char.shape
    - word.chunk.prefix4 word.char.punct word[+1].char.punct word.spacing
    - word.chunk.shape word.char.shape word[+1].char.shape word.spacing
    - word.chunk.lower word.run.lower word.remaining
    # Runs of letters or digits, which reach across spaces
    - word.run.lower word.remaining
    - word.run.lower word.remaining word.spacing
    - word.run.lower.suffix3 word.remaining word.spacing
    - word.run.shape word.run.length word.next_run.shape word.spacing
    - word.next_run word.spacing
    - word.next_run word.run.shape word.spacing
    - word.next_run.lower word.run.punct
    - word.next_run.shape word.next_run.suffix2 word.run.shape
    - word.previous_run.lower word.run.shape word.next_run.shape
    - word.second_next_run.lower word.next_run.shape word.run.punct
    - word.run.lower word.next_run.shape word.spacing
    - word.run.lower word.next_run.lower word.remaining
    - word.previous_run.lower word.run.lower word.spacing
    - word.next_run word.second_next_run.lower
    - word.previous_run.lower word.run.lower word.next_run.lower
    - word.run.lower word.next_run.lower word.second_next_run.lower
    - word.previous_run.shape word.run.shape word.next_run.shape word.spacing
    - word.run.shape word.next_run.shape word.second_next_run.shape word.spacing
    - word.previous_run.shape word.previous_run.length word.run.punct word.next_run.shape word.spacing
    - word.second_previous_run.shape word.previous_run.shape word.run.shape word.next_run.shape word.spacing
    - word.run.shape word.next_run.shape word.second_next_run.shape word.third_next_run.shape word.spacing

# The words of each token that the chain tags as a multiword token.
multiword:
  task: ud-rewriter
  learner: log-linear
  epochs: 10
  learning_rate: 0.3
  min_steps: 20
  features:
    - word.edit
    - word.casing
    - word.edit word.form.lower
    - word.edit word.form.lower.suffix2
    - word.edit word.form.lower.suffix3
    - word.edit word.form.lower.suffix4
    - word.edit word.form.lower.prefix1
    - word.edit word.form.lower.prefix2
    - word.edit word.form.lower.prefix3
    - word.edit word.form.length
    - word.casing word.form
    - word.casing word.form.shape

# UPOS, XPOS and FEATS together.
morphology:
  extends: pos
  task: ud-morphology
  target: tag
  epochs: 5
  learning_rate: 0.15
  batch_size: 32
  margin: 3
  extra_features:
    - word.usual_upos
    - word.usual_uposes
    - word[-1].usual_uposes
    - word[+1].usual_uposes
    - word[+1].usual_upos word[+2].usual_upos
    - word[-2].usual_upos word[-1].usual_upos
    - word.form.lower word[+1].usual_upos
    - word[-2].usual_tag
    - word[+2].usual_tag

# Each candidate is the `result` of a `casing` and an `edit`, and may be `known` as a lemma.
lemmatizer:
  task: ud-rewriter
  learner: log-linear
  epochs: 5
  learning_rate: 0.2
  batch_size: 256
  min_steps: 50
  features:
    - word.edit
    - word.edit word.upos
    - word.edit word.xpos
    - word.edit word.upos word.feats
    - word.edit word.form.lower
    - word.edit word.form.lower word.upos
    - word.edit word.form.lower word.upos word.feats
    - word.edit word.form.lower word.xpos
    - word.edit word.form.lower.suffix1 word.upos
    - word.edit word.form.lower.suffix2 word.upos
    - word.edit word.form.lower.suffix3 word.upos
    - word.edit word.form.lower.suffix4
    - word.edit word.form.lower.suffix5
    - word.edit word.form.lower.suffix6
    - word.edit word.form.lower.suffix2 word.upos word.feats
    - word.edit word.form.lower.suffix3 word.upos word.feats
    - word.edit word.form.lower.prefix2
    - word.edit word.form.lower.prefix3
    - word.edit word.form.length
    - word.edit word.form.shape
    - word.casing word.form.shape word.upos
    - word.casing word.form.shape word.xpos word.feats
    - word.casing word.form
    - word.casing word.form word.upos
    - word.result
    - word.result word.upos
    - word.result.suffix2 word.upos
    - word.result.suffix3 word.upos
    - word.result.suffix4 word.upos
    - word.known
    - word.known word.upos
    - word.known word.edit
    - word.known word.casing word.upos
