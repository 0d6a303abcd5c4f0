# A biaffine parser that fine-tunes a pretrained encoder, and reads only the words. It needs the `transformers` extra.
extends: parser-bilstm
epochs: 15
neural_learning_rate: 0.001

encoder:
  kind: transformer
  model: FacebookAI/xlm-roberta-base  # a name on the Hugging Face hub, or a directory
