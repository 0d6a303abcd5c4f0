# Projective and non-projective parsers on five treebanks of Universal Dependencies 2.5, with gold tags.
corpora: [ud_en_ewt, ud_af_afribooms, ud_cs_cltt, ud_vi_vtb, ud_wo_wtb]
suffix: conllu
runs:
  parser-first-order: {extends: parser-first-order}
  parser-nonprojective: {extends: parser-nonprojective}
  parser: {extends: parser, own_tags: []}  # its tagger would play no part
published:
  UDPipe 1:
    ud_en_ewt: {UAS: 88.1, LAS: 86.2}
    ud_af_afribooms: {UAS: 87.6, LAS: 85.0}
    ud_cs_cltt: {UAS: 82.7, LAS: 79.6}
    ud_vi_vtb: {UAS: 69.4, LAS: 66.3}
    ud_wo_wtb: {UAS: 87.1, LAS: 83.7}
