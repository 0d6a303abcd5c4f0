# A biaffine parser over a BiLSTM (Dozat and Manning 2017), trained as a CRF over trees whose arcs may cross.
# Columns that the training file leaves empty, or that `ignore` lists, are dropped.
task: parser
projective: false
learner: log-linear
epochs: 40
patience: 40  # the learning rate falls until the last epoch, and the gains come late
batch_size: 16
group_by_length: true

encoder:
  kind: bilstm
  columns: [form, lemma, upos, xpos, feats]
  layers: 3
