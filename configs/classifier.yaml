# A text classifier over tf-idf n-grams. docs/classification.md explains the keys.
task: classifier
strategy: one-vs-all
learner: max-margin
epochs: 8
patience: 8  # accuracy on a small dev file is noisy, and the later epochs are cheap
batch_size: {max-margin: 64, log-linear: 64, perceptron: 16}
min_steps: 32
learning_rate: {max-margin: 0.08, log-linear: 0.8}

ngrams:
  words: [word, bigram, pair]
  characters: [2, 3, 4]
