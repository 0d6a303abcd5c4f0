"""Measures the time and added memory of a `SemiCRF` step on long sequences: `python -m benchmarks.semi_crf`."""

import argparse

import torch

import treeler_torch as tt
from benchmarks.measure import measure_peak_megabytes, measure_seconds

BATCH_SIZE, LABEL_COUNT, MAX_WIDTH = 2, 12, 400


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.semi_crf")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--size", type=int, default=30_000, help="the number of positions, a multiple of 100")
    options = parser.parse_args()
    torch.manual_seed(0)
    with torch.device(options.device):
        layer = tt.nn.SemiCRF(LABEL_COUNT, MAX_WIDTH, backend=options.backend)
        emissions = torch.randn(BATCH_SIZE, options.size, LABEL_COUNT, requires_grad=True)
        labels = torch.randint(LABEL_COUNT, (BATCH_SIZE, options.size // 100)).repeat_interleave(100, 1)

    def run_step(size: int = options.size) -> None:
        layer.loss(emissions[:, :size], labels[:, :size]).backward()

    run_step(200)  # which loads the kernels
    megabytes = measure_peak_megabytes(run_step, emissions.is_cuda)
    print(
        f"SemiCRF.loss {BATCH_SIZE} x {options.size} x {LABEL_COUNT}, K={MAX_WIDTH}:"
        f" {measure_seconds(run_step, 0.5, emissions.is_cuda):.3f} s, {megabytes:.0f} MB"
    )


if __name__ == "__main__":
    main()
