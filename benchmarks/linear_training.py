"""Compares linear training on a GPU and on two CPU threads: `python -m benchmarks.linear_training TREEBANK`."""

import argparse
from pathlib import Path

import torch

from treeler_torch.data.corpus import Corpus
from treeler_torch.training.loop import Trainer
from treeler_torch.training.settings import TrainingSettings
from treeler_torch.workflows.config import read_config

TARGET_RATIOS = {"pos": 10, "parser-first-order": 20, "parser": 20}
CPU_THREAD_COUNT = 2


def train_main_task(config_name: str, corpus: Corpus, dev: Corpus, device: str, epochs: int | None) -> Trainer:
    """Train the config's main task at its own batch size. `parser` learns from gold tags, with its pruner."""
    overrides = {"device": device} | ({"epochs": epochs} if epochs else {})
    config = read_config(config_name, overrides)
    task = config.task.from_corpus(config.settings, corpus)
    if getattr(config.settings, "pruner_features", None):
        task.stages["pruner"] = config.task.from_corpus(config.settings.get_pruner_settings(), corpus)
        settings = TrainingSettings(device=device, learner="log-linear", epochs=config.settings.pruner_epochs)
        Trainer(task.stages["pruner"], settings, corpus).fit()
    trainer = Trainer(task, config.training, corpus, dev)
    trainer.fit()
    return trainer


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.linear_training")
    parser.add_argument("treebank", type=Path, help="a directory with train.conllu and dev.conllu")
    parser.add_argument("--configs", nargs="+", choices=TARGET_RATIOS, default=list(TARGET_RATIOS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--epochs", type=int, help="in place of each config's own")
    options = parser.parse_args()
    torch.set_num_threads(CPU_THREAD_COUNT)

    print("| Config | CPU words/s | GPU words/s | Ratio | Target | GPU's first epoch | CPU dev | GPU dev |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in options.configs:
        config = read_config(name)
        corpus, dev = (
            config.task.read(config.settings, options.treebank / f"{split}.conllu") for split in ("train", "dev")
        )
        on_cpu, on_gpu = (
            train_main_task(name, corpus, dev, device, options.epochs) for device in ("cpu", options.device)
        )
        cpu_speed, gpu_speed = (max(epoch.words_per_second for epoch in run.history) for run in (on_cpu, on_gpu))
        cpu_score, gpu_score = ([*run.metrics.values()][-1] for run in (on_cpu, on_gpu))
        print(
            f"| `{name}` | {cpu_speed:,.0f} | {gpu_speed:,.0f} | {gpu_speed / cpu_speed:.1f}x | {TARGET_RATIOS[name]}x"
            f" | {on_gpu.history[0].words_per_second:,.0f} | {cpu_score:.2f} | {gpu_score:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
