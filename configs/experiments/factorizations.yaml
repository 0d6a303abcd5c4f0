# Three factorizations under the averaged perceptron, as in Carreras (2007). All are projective, and share a pruner.
corpora: [ud_en_ewt]
suffix: conllu
plot: curves
runs:
  first-order:
    <<: &common {extends: parser, learner: perceptron, epochs: 8, patience: 8, own_tags: [], reattach_move_features: []}
    sibling_features: []
    grandchild_features: []
  siblings:
    <<: *common
    grandchild_features: []
  siblings-and-grandchildren: *common
