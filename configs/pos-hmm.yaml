# A hidden Markov model of parts of speech, as a baseline.
task: hmm
target: upos
