"""Times `treeler extract` by stage, and as its input grows.

python -m benchmarks.extraction MODEL FIRE_JSON [--megabytes 0.2 1] [--texts prose lists unbroken]
"""

import argparse
import itertools
import json
import multiprocessing
import re
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

STAGES = ("sentences", "filter", "tags", "entities", "parser", "relations", "the rest")

_WARM_UP = 5_000  # characters


def make_text(kind: str, corpus: Path, size: int) -> str:
    """FIRE's sentences over and over; or so, with no sentence end; or sentences of some 120 entities each."""
    if kind == "lists":
        amounts = (
            ", ".join(f"{2 + (row + item) % 97}%, {1990 + item % 30}" for item in range(58)) for row in range(97)
        )
        sentences = [f"Revenue at Acme Corp. rose {listed} and profit fell." for listed in amounts]
    else:
        sentences = [" ".join(sentence["tokens"]) for sentence in json.loads(corpus.read_bytes())]
    text = re.sub(r" (?=[,.;:%)]|'s)|(?<=[$(]) ", "", " ".join(sentences))
    if kind == "unbroken":
        text = re.sub(r"[.!?\n]", "", text)
    return "".join(itertools.repeat(f"{text} ", size // len(text) + 1))[:size]


def measure_stages(model: Path, source: Path) -> tuple[Counter[str], int]:
    """Seconds by stage once the model is loaded and warm, and the process's peak memory in MB."""
    import treeler_torch as tt
    from treeler_torch.data.formats import raw_text as text
    from treeler_torch.tasks.relations import task as relations
    from treeler_torch.workflows.extraction import files, pipeline

    seconds: Counter[str] = Counter()
    stage_stack = ["the rest"]

    def add_timer(stage: str, owner: Any, name: str, finish: Callable[[Any], Any] = lambda result: result) -> None:
        original = getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            stage_stack.append(stage)
            started = time.perf_counter()
            result = finish(original(*arguments))
            elapsed = time.perf_counter() - started
            seconds[stage_stack.pop()] += elapsed
            seconds[stage_stack[-1]] -= elapsed
            return result

        setattr(owner, name, timed)

    task, selection = tt.load(model).task, pipeline.Selection(filtered=False)
    with source.open(encoding="utf-8") as file:
        list(pipeline.Extractor(task, selection)(file.read(_WARM_UP)))
    add_timer("sentences", text, "tokenize_text")
    add_timer("filter", pipeline, "compute_relevance")
    add_timer("entities", relations, "tag_entities")
    for stage, method in [
        ("tags", "fill_tags"),
        ("parser", "parse"),
        ("relations", "encode"),
        ("relations", "predict_links"),
    ]:
        add_timer(stage, task, method)
    started = time.perf_counter()
    files.extract_file(task, source, source.with_suffix(".jsonl"), None, selection)
    seconds["the rest"] += time.perf_counter() - started
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("model", type=Path)
    options.add_argument("corpus", type=Path)
    options.add_argument("--megabytes", type=float, nargs="+", default=[0.2, 1])
    options.add_argument("--texts", nargs="+", choices=(kinds := ["prose", "lists", "unbroken"]), default=kinds)
    arguments = options.parse_args()
    print("| Text | MB |", " | ".join(STAGES), "| total | peak MB |")
    for kind, megabytes in itertools.product(arguments.texts, arguments.megabytes):
        with tempfile.TemporaryDirectory() as directory, multiprocessing.get_context("spawn").Pool(1) as pool:
            source = Path(directory) / "text.txt"
            source.write_text(make_text(kind, arguments.corpus, int(megabytes * 1e6)), encoding="utf-8")
            seconds, peak = pool.apply(measure_stages, (arguments.model, source))
        times = " | ".join(f"{time:.2f}" for time in [*(seconds[stage] for stage in STAGES), seconds.total()])
        print(f"| {kind} | {megabytes:g} | {times} | {peak} |", flush=True)


if __name__ == "__main__":
    main()
