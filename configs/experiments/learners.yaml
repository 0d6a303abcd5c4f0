# Three learners on one model: the first-order projective parser.
corpora: [ud_en_ewt]
suffix: conllu
plot: curves
runs:
  perceptron: {extends: parser-first-order, learner: perceptron, epochs: 10, patience: 10}
  max-margin: {extends: parser-first-order, learner: max-margin, epochs: 10, patience: 10}
  log-linear: {extends: parser-first-order, learner: log-linear, epochs: 10, patience: 10}
