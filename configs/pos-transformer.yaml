# A CRF part-of-speech tagger that fine-tunes a pretrained encoder. It needs the `transformers` extra.
extends: pos-bilstm
epochs: 5
neural_learning_rate: 0.001

encoder:
  kind: transformer
  model: FacebookAI/xlm-roberta-base  # a name on the Hugging Face hub, or a directory
