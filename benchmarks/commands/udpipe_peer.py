"""UDPipe 1 as a command: `train PART CORPUS MODEL`, or `run PART MODEL INPUT OUTPUT`.

PART is `parser`, which reads the tags of CoNLL-U, or `pipeline`, which reads raw text.
"""

import sys
from pathlib import Path

from ufal import udpipe


def train_model(part: str, corpus: Path, model: Path) -> None:
    """Train each default network for one iteration: more would change the weights, and not the work of running it."""
    reader, sentences, sentence = udpipe.InputFormat.newConlluInputFormat(), udpipe.Sentences(), udpipe.Sentence()
    reader.setText(corpus.read_text(encoding="utf-8"))
    while reader.nextSentence(sentence):
        sentences.push_back(sentence)
        sentence = udpipe.Sentence()
    tokenizer, tagger = ("epochs=1", "iterations=1") if part == "pipeline" else ("none", "none")
    model.write_bytes(
        udpipe.Trainer.train("morphodita_parsito", sentences, udpipe.Sentences(), tokenizer, tagger, "iterations=1")
    )


def run_model(part: str, model: Path, source: Path, output: Path) -> None:
    loaded = udpipe.Model.load(str(model))
    reader, tagger = ("tokenize", udpipe.Pipeline.DEFAULT) if part == "pipeline" else ("conllu", udpipe.Pipeline.NONE)
    pipeline = udpipe.Pipeline(loaded, reader, tagger, udpipe.Pipeline.DEFAULT, "conllu")
    output.write_text(pipeline.process(source.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    {"train": train_model, "run": run_model}[sys.argv[1]](sys.argv[2], *map(Path, sys.argv[3:]))
