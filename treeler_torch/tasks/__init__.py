"""A task joins a corpus's columns, a scorer and a structure. Each is imported when it is first used."""

from pkgutil import resolve_name

from treeler_torch.tasks.task import Task

TASKS = {
    "tagger": "tagger:Tagger",
    "hmm": "hmm:HiddenMarkovTagger",
    "parser": "parser.task:Parser",
    "parser-reattacher": "parser.reattacher:Reattacher",
    "constituency": "constituency.task:ConstituencyParser",
    "classifier": "classifier:Classifier",
    "relations": "relations.task:RelationClassifier",
    "ud": "ud.task:Pipeline",
    "ud-tokenizer": "ud.tokenizer:CharacterTokenizer",
    "ud-morphology": "ud.morphology:MorphologyTagger",
    "ud-rewriter": "ud.rewriter:WordRewriter",
}


def find_task_class(name: str) -> type[Task] | None:
    """Import and return the built-in task called `name`, or return None if there is none."""
    return resolve_name(f"{__name__}.{TASKS[name]}") if name in TASKS else None
