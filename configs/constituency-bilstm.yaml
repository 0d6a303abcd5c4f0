# A span parser over a BiLSTM, trained as a CRF over binary trees (Zhang, Zhou and Li 2020).
task: constituency
learner: log-linear
epochs: 20
patience: 20  # the learning rate falls until the last epoch, and the gains come late
batch_size: 16
group_by_length: true

encoder:
  kind: bilstm
  columns: [form, xpos]
