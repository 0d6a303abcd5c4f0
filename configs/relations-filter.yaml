# The filter that `relations` trains when it is given `background` prose: logistic regression on a bag of words.
extends: classifier
learner: log-linear
ngrams: {words: [word], characters: []}
l2: 0.5
min_steps: 100
