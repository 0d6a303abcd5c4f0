"""Prints a Markdown table. Each comparison is a module here, with a function `iter_rows`."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

COMPARISONS = ["tagging", "parsing", "ud", "estimators", "classification"]

parser = argparse.ArgumentParser(prog="python -m benchmarks.commands")
parser.add_argument("corpus_directory", type=Path, help="a directory with ud_*/, banking77/ and clinc150/")
parser.add_argument("comparisons", nargs="*", default=COMPARISONS, help=f"any of {', '.join(COMPARISONS)}")
options = parser.parse_args()

print("| Job | Ours | Peer | Its time | Ratio | Peak MB, ours / peer's |\n|---|--:|---|--:|--:|--:|")
for name in options.comparisons:
    with tempfile.TemporaryDirectory() as temporary_directory:
        for job, ours, peer_name, peer in import_module(f"{__package__}.{name}").iter_rows(
            options.corpus_directory, Path(temporary_directory)
        ):
            times = f"{ours.seconds:.2f} s | {peer_name} | {peer.seconds:.2f} s | {peer.seconds / ours.seconds:.1f}x"
            print(f"| {job} | {times} | {ours.megabytes:.0f} / {peer.megabytes:.0f} |", flush=True)
