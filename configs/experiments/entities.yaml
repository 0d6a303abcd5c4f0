# Four models of one chain: generative, per token, conditional and neural. The linear ones share their features.
corpora: [uner_da_ddt]
suffix: iob2
runs:
  hmm: {extends: ner-hmm}
  logistic-regression: {extends: ner, learner: log-linear, order: 0, miss_cost: 0}
  crf-without-cost: {extends: ner, learner: log-linear, miss_cost: 0}
  crf: {extends: ner, learner: log-linear}
  neural-crf: {extends: ner-bilstm}
