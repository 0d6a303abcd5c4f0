import shutil
import statistics
from pathlib import Path

import pytest
from PIL import Image

from treeler_torch.errors import InputError
from treeler_torch.workflows import load
from treeler_torch.workflows.config import BUILTIN_CONFIG_DIRECTORY, read_config, read_yaml_mapping, validate_settings
from treeler_torch.workflows.experiments import Experiment, run_experiment
from treeler_torch.workflows.reports import Result, format_tables
from treeler_torch.workflows.sweeps import expand_grid

SAMPLE = Path(__file__).parents[2] / "examples/sample"
EXPERIMENT = """
corpora: [toy]
suffix: conllu
plot: {plot}
runs:
  crf: {{extends: pos, epochs: [1, 3]}}
published:
  elsewhere: {{toy: {{UPOS: 50}}}}
"""


@pytest.mark.slow
@pytest.mark.parametrize("plot", ["curves", "bars"])
def test_the_tables_have_each_runs_dev_and_test_score(tmp_path, capsys, plot):
    pytest.importorskip("matplotlib")
    path, output_directory = tmp_path / "experiment.yaml", tmp_path / "out"
    path.write_text(EXPERIMENT.format(plot=plot))
    (tmp_path / "toy").mkdir()
    options = {"data": tmp_path, "out": output_directory, "overrides": ["hash_bits=12"]}
    for split in ["train", "dev"]:
        with pytest.raises(InputError, match=f"ends in {split}.conllu, but found 0"):
            run_experiment(path, **options)
        shutil.copy(SAMPLE / f"{split}.conllu", tmp_path / f"toy/toy-{split}.conllu")

    dev_table = run_experiment(path, **options).split("\n\n")[0]
    assert "toy/crf,epochs=3: epoch  2" in capsys.readouterr().err
    model = load(output_directory / "toy/crf,epochs=3")
    assert dev_table.splitlines()[2] == f"| crf epochs=3 | {model.evaluate(SAMPLE / 'dev.conllu')['UPOS']:.2f} |"

    shutil.copy(SAMPLE / "finance.conllu", tmp_path / "toy/toy-test.conllu")
    tables = run_experiment(path, **options)
    assert "epoch" not in capsys.readouterr().err
    assert tables == (output_directory / "results.md").read_text()
    assert tables.startswith(dev_table)
    assert tables.splitlines()[-3] == f"| crf epochs=3 | {model.evaluate(SAMPLE / 'finance.conllu')['UPOS']:.2f} |"
    assert tables.splitlines()[-1] == "| elsewhere | 50.00 |"
    assert Image.open(output_directory / "results.png").size == (800, 360)


def test_runs_are_ranked_by_their_mean_on_dev_and_never_on_test():
    scores = {"lucky": [(90, 99), (70, 99)], "steady": [(81, 60), (82, 61)]}
    results = [Result(run, "toy", {"F1": dev}, {"F1": test}, []) for run in scores for dev, test in scores[run]]
    dev_table, test_table = (table.splitlines()[2:] for table in format_tables(results).split("\n\n"))
    assert dev_table == ["| steady | 81.50 ± 0.71 |", f"| lucky | 80.00 ± {statistics.stdev([90, 70]):.2f} |"]
    assert [row.split()[1] for row in test_table] == ["steady", "lucky"]


def test_lists_expand_to_a_grid_unless_the_key_takes_a_list():
    config = {
        "extends": "pos-bilstm",
        "l2": [0, 0.1],
        "ignore": ["lemma", "xpos"],
        "encoder": {"layers": [1, 3], "columns": ["form"]},
        "extra_features": [[], ["bias"]],
    }
    points = expand_grid(config)
    assert len({repr(point.config) for point in points}) == 8
    assert points[-1].choices == {"l2": "0.1", "encoder.layers": "3", "extra_features": "#2"}
    _, settings, training = read_config(points[-1].config)
    assert (training.l2, settings.encoder.layers, settings.extra_features) == (0.1, 3, ["bias"])
    assert (settings.ignore, settings.encoder.columns) == (["lemma", "xpos"], ["form"])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"seed": []}, "0 runs"),
        ({"seed": [1, 1]}, "the value 1 twice"),
        ({key: list(range(100)) for key in ["seed", "l1", "l2"]}, "1,000,000 runs"),
    ],
)
def test_an_invalid_grid_is_rejected(config, message):
    with pytest.raises(InputError, match=message):
        expand_grid(config)


@pytest.mark.parametrize("name", ["learners", "factorizations", "languages", "entities"])
def test_the_builtin_experiments_compare_different_configs(name):
    runs = validate_settings(Experiment, read_yaml_mapping(BUILTIN_CONFIG_DIRECTORY / f"experiments/{name}.yaml")).runs
    configs = [point.config for config in runs.values() for point in expand_grid(config)]
    assert len({repr(read_config(config)) for config in configs}) == len(configs) == len(runs) > 1
