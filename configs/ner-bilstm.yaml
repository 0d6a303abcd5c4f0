# A BiLSTM-CRF entity tagger over the words and their spelling.
extends: pos-bilstm
target: entity
