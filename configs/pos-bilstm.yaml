# A BiLSTM-CRF part-of-speech tagger over the words and their spelling.
task: tagger
target: upos
learner: log-linear
epochs: 20
patience: 20  # the learning rate falls until the last epoch, and the gains come late
batch_size: 16
group_by_length: true
neural_learning_rate: 0.004

encoder:
  kind: bilstm
  embedding_size: 200
  layers: 1
  dropout: 0.15
