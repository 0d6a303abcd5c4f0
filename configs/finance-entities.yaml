# The entity tagger that `finance` trains. It also reads the parser's tags and the column of that config's word list.
extends: ner

extra_features:
  - word.upos
  - word[-1].upos word.upos
  - word.upos word[+1].upos
  - word[-1].upos word.upos word[+1].upos
  - word[-1].form.lower word.upos word[+1].upos
  - word.lexicon
  - word[-1].lexicon
  - word[+1].lexicon
  - word[-2].lexicon
  - word[+2].lexicon
  - word.form.shape word[+3].lexicon
  - word.form.shape word[+4].lexicon
  - word.lexicon word.form.shape
  - word[-1].lexicon word.form.shape
  - word.form.shape word[+1].lexicon
  - word.upos word[+1].lexicon
  - word[-1].lexicon word.lexicon
  - word.lexicon word[+1].lexicon
