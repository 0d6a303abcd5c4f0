# A hidden Markov model of entities, as a baseline.
task: hmm
target: entity
