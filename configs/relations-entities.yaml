# The entity tagger that `relations` trains. It also reads the tags of the parser's tagger.
extends: ner

extra_features:
  - word.upos
  - word[-1].upos word.upos
  - word.upos word[+1].upos
  - word[-1].upos word.upos word[+1].upos
  - word[-1].form.lower word.upos word[+1].upos
