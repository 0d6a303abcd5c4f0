"""Writes api.md from the docstrings: `python docs/build_api.py`. A test fails when the page is out of date."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from treeler_torch.structures import Structure
from treeler_torch.structures.factorization import Factorization

PAGE = Path(__file__).with_name("api.md")
# The names in each section, relative to `treeler_torch`.
SECTIONS = {
    "Structures": "Structure Multiclass Chain SemiMarkov ProjectiveTree NonProjectiveTree SpanTree Semiring",
    "CTC, alignments and PCFGs": "CTC Alignment PCFG",
    "Losses": "crf_loss hinge_loss perceptron_loss",
    "Textbook algorithms": "viterbi forward_backward eisner inside_outside chu_liu_edmonds matrix_tree cky",
    "Tag schemes": "TagScheme iob1_to_bio",
    "Layers": "nn.CRF nn.Entity nn.SemiCRF nn.Segment nn.BiaffineParser nn.SpanParser nn.parameter_groups",
    "Transformers": "nn.hf.CRFForTokenClassification nn.hf.CRFConfig nn.hf.encode_words nn.hf.WordCollator",
    "Models": "train load workflows.Model data.web_pages.page_text errors.InputError errors.InputWarning",
    "Estimators": "CRFTagger LinearClassifier",
    "Custom factorizations": (
        "structures.factorization.Factorization structures.Selection structures.Fault dp.Recurrence dp.Problem"
    ),
    "Custom learners and tasks": (
        "training.learners.Learner training.learners.LEARNERS tasks.Task tasks.settings.TaskSettings"
        " tasks.tagger.Tagger tasks.parser.task.Parser tasks.inspection.SupportsTopFeatures"
        " tasks.inspection.SupportsExplain tasks.inspection.SupportsHeatmap linear.label_scorer.LabelScorer"
        " linear.arc_scorer.ArcScorer linear.weights.DenseTable"
    ),
}
# These classes also have internal members, so the page lists only the members that the manual uses.
SELECTED_MEMBERS = {
    "Factorization": "problem shape words locate faults",
    "Recurrence": "inside",
    "Problem": "",
    "Task": (
        "find_labels targets problems decode gold metrics read stream learn probabilities k_best counts score_table"
        " supports_cuda_graphs get_lengths pad_words"
    ),
    "TaskSettings": "templates get_input_paths",
    "Tagger": "structure",
    "Parser": "parses",
    "LabelScorer": "",
    "ArcScorer": "",
    "DenseTable": "",
}
# Descriptions of the public names that have no docstring.
DESCRIPTIONS = {
    "Entity": "An entity of type `kind`, from `start` to the exclusive `end`, with its probability.",
    "LEARNERS": "A dict of the built-in learners, by name.",
}


def build_page() -> str:
    parts = [
        "# API reference",
        (
            "Built from the docstrings by `python docs/build_api.py`. `tt` is `treeler_torch`. Import a submodule other"
            "\nthan `tt.nn` before you use it, as in `from treeler_torch.dp import Problem`."
        ),
    ]
    for section, paths in SECTIONS.items():
        parts.append(f"## {section}")
        for path in paths.split():
            name, value = path.split(".")[-1], resolve_name(f"treeler_torch.{path}")
            signature = format_signature(value) if callable(value) else ""
            parts += [
                f"### `tt.{path}`",
                signature and f"`{name}{signature}`",
                DESCRIPTIONS.get(name) or format_docstring(value),
            ]
            if inspect.isclass(value):
                rows = "\n".join(format_members(value))
                parts.append(rows and f"Members:\n\n{rows}")
    return "\n\n".join(filter(None, parts)) + "\n"


def list_member_names(cls: type) -> list[str]:
    """Return the public names that `cls` has from this library, except those listed under one of its base classes."""
    if cls.__name__ in SELECTED_MEMBERS:
        return SELECTED_MEMBERS[cls.__name__].split()
    excluded = dir(Factorization if cls is Structure else Structure) if issubclass(cls, Structure) else []
    names = [name for base in cls.__mro__ if base.__module__.startswith("treeler_torch") for name in vars(base)]
    return [name for name in dict.fromkeys(names) if name not in excluded and not name.startswith("_")]


def format_members(cls: type) -> Iterator[str]:
    """Yield a list item for each documented method and property of `cls`."""
    for name in list_member_names(cls):
        member = getattr(cls, name)
        is_method = inspect.isroutine(member) and callable(member) and member.__module__.startswith("treeler_torch")
        if not is_method and not isinstance(member, property):
            continue
        definitions = [vars(base).get(name) for base in cls.__mro__ if base.__module__.startswith("treeler_torch")]
        docstrings = (format_docstring(definition) for definition in definitions if definition and definition.__doc__)
        if description := DESCRIPTIONS.get(name) or next(docstrings, ""):
            signature = format_signature(member) if is_method else ""
            yield f"- `{name}{signature}`: " + re.sub(r"\n(?=.)", "\n  ", description)


def format_signature(value: Any) -> str:
    """Return the public parameters of a function or constructor, or "" if it only takes `*args` and `**kwargs`."""
    is_named_tuple = hasattr(value, "_fields")
    function = value.__init__ if inspect.isclass(value) and not is_named_tuple else value
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    if inspect.isclass(value) and all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
        return ""
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(parameters)))


def format_docstring(value: object) -> str:
    """Return the docstring of `value`, with its `Args:` or `Attributes:` as a list."""
    text, _, arguments = (
        inspect.cleandoc(value.__doc__ or "").replace("Attributes:", "Attributes:\nArgs:").partition("\nArgs:\n")
    )
    items = re.sub(r"^    ([\w, *]+):", r"- `\1`:", arguments, flags=re.MULTILINE)
    return f"{text}\n{re.sub(r'^ +', '  ', items, flags=re.MULTILINE)}".strip()


if __name__ == "__main__":
    PAGE.write_text(build_page(), encoding="utf-8")
