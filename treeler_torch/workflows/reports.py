"""An experiment's results, as Markdown tables and as a plot."""

import io
import math
import statistics
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

_MAX_PLOTTED_RUNS = 10

_Split = Literal["dev", "test"]


class Result(NamedTuple):
    """One trained model. Results with the same run and corpus differ in their seed."""

    run: str
    corpus: str
    dev: dict[str, float]  # the last metric ranks the runs; empty for a published result
    test: dict[str, float]  # empty if the corpus has no test split
    curve: list[float]  # the last dev metric after each epoch


def format_tables(results: Sequence[Result]) -> str:
    """Return a table of dev scores and one of any test scores. Both are ordered by the mean dev score."""
    runs = _rank_runs(results)
    return "\n".join(filter(None, [_format_table(results, runs, "dev"), _format_table(results, runs, "test")]))


def draw_plot(results: Sequence[Result], kind: Literal["curves", "bars"]) -> bytes:
    """Return a PNG of the best runs' dev curves, or of their test scores. Without any, the bars show dev scores."""
    from matplotlib.figure import Figure

    figure, image = Figure(figsize=(8, 3.6), layout="constrained"), io.BytesIO()
    axes, runs = figure.add_subplot(), _rank_runs(results)[:_MAX_PLOTTED_RUNS]
    (_draw_curves if kind == "curves" else _draw_bars)(axes, results, runs, metric=[*results[0].dev][-1])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=min(5, max(1, 80 // max(map(len, runs)))), frameon=False)
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()


def _rank_runs(results: Sequence[Result]) -> list[str]:
    """Return the run names from best to worst on dev. A run that lacks a corpus, or all dev scores, comes last."""

    def compute_mean_score(run: str) -> float:
        means = [
            _average_last_metric(_select_metrics(results, run, corpus, "dev"))
            for corpus in _list_corpora(results, "dev")
        ]
        return -math.inf if any(map(math.isnan, means)) else statistics.fmean(means)

    return sorted(dict.fromkeys(result.run for result in results), key=compute_mean_score, reverse=True)


def _format_table(results: Sequence[Result], runs: Sequence[str], split: _Split) -> str:
    if not (corpora := _list_corpora(results, split)):
        return ""
    metric_names = next(filter(None, (getattr(result, split) for result in results)))
    rows = [[f"{split.capitalize()} {' / '.join(metric_names)}", *corpora], ["---", *["--:"] * len(corpora)]]
    for run in runs:
        if any(cells := [_format_cell(_select_metrics(results, run, corpus, split)) for corpus in corpora]):
            rows.append([run, *cells])
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n" for row in rows)


def _format_cell(seeds: Sequence[dict[str, float]]) -> str:
    """Return each metric's mean over `seeds`, with the sample standard deviation if there are several."""
    return " / ".join(
        f"{statistics.fmean(values):.2f}" + (f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else "")
        for values in zip(*(metrics.values() for metrics in seeds), strict=True)
    )


def _draw_curves(axes: Any, results: Sequence[Result], runs: Sequence[str], metric: str) -> None:
    corpora = _list_corpora(results, "dev")
    first_seeds = {(result.run, result.corpus): result.curve for result in reversed(results)}
    for run in runs:
        for corpus in corpora:
            if curve := first_seeds.get((run, corpus)):
                label = run if len(corpora) == 1 else f"{run}, {corpus}"
                axes.plot(range(1, len(curve) + 1), curve, marker=".", label=label)
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.3)
    axes.set(xlabel="passes over the training data", ylabel=f"dev {metric}")


def _draw_bars(axes: Any, results: Sequence[Result], runs: Sequence[str], metric: str) -> None:
    split: _Split = "test" if results[0].test else "dev"
    corpora, width = _list_corpora(results, split), 0.8 / len(runs)
    for index, run in enumerate(runs):
        heights = [_average_last_metric(_select_metrics(results, run, corpus, split)) for corpus in corpora]
        bars = axes.bar(np.arange(len(corpora)) + (index + 0.5) * width - 0.4, heights, width, label=run)
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.set_xticks(range(len(corpora)), corpora)
    axes.set(ylabel=f"{split} {metric}")


def _select_metrics(results: Sequence[Result], run: str, corpus: str, split: _Split) -> list[dict[str, float]]:
    """Return the metrics of each seed of one run on one corpus."""
    seeds = (getattr(result, split) for result in results if (result.run, result.corpus) == (run, corpus))
    return list(filter(None, seeds))


def _average_last_metric(seeds: Sequence[dict[str, float]]) -> float:
    """Return the mean of the last metric, or NaN if there are no `seeds`."""
    return statistics.fmean([*metrics.values()][-1] for metrics in seeds) if seeds else math.nan


def _list_corpora(results: Sequence[Result], split: _Split) -> list[str]:
    return list(dict.fromkeys(result.corpus for result in results if getattr(result, split)))
