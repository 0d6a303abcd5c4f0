"""`python train.py ...` is `treeler train ...`."""

import sys

from treeler_torch.cli import run

if __name__ == "__main__":
    run(["train", *sys.argv[1:]])
