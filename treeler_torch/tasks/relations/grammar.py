"""Labelled training sentences generated from a grammar. docs/extraction.md defines its format."""

import random
import re
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from treeler_torch.data.relations import Mention, Relation, RelationCorpus, build_word_corpus
from treeler_torch.errors import InputError

_START_RULE = "sentence"
_REFERENCE = re.compile(r"@([a-z_]+)\d*")
_RELATION = re.compile(r"(\S+?)\((\w+), ?(\w+)\)")
_MAX_DEPTH = 20


class Grammar(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sentence_count: int = Field(ge=1, le=1_000_000)
    entities: dict[str, str]  # the entity type of each rule that generates an entity
    rules: dict[str, list[str]]  # each string has alternatives separated by "|"

    @model_validator(mode="after")
    def _check_rule_names(self) -> Self:
        text = " ".join(line for lines in self.rules.values() for line in lines)
        names = {_START_RULE, *self.entities, *_REFERENCE.findall(text)}
        names |= {name.rstrip("0123456789") for _, *arguments in _RELATION.findall(text) for name in arguments}
        if undefined := [name for name in sorted(names) if not self.rules.get(name)]:
            raise InputError(f"the grammar has no rule {undefined[0]!r}")
        return self

    def generate_corpus(self, location: str) -> RelationCorpus:
        """Return `sentence_count` sentences, the same on every call. `location` names them in error messages."""
        alternatives = {name: "|".join(lines).split("|") for name, lines in self.rules.items()}
        generator = random.Random(0)
        sentences = [_Derivation(alternatives, self.entities, generator) for _ in range(self.sentence_count)]
        if not all(sentence.words for sentence in sentences):
            raise InputError(f"{location}: the grammar generates an empty sentence")
        return RelationCorpus(
            build_word_corpus([sentence.words for sentence in sentences], [location] * len(sentences)),
            [list(sentence.mentions.values()) for sentence in sentences],
            [sentence.list_relations() for sentence in sentences],
        )


class _Derivation:
    """One random sentence of a grammar."""

    def __init__(self, alternatives: dict[str, list[str]], entity_types: dict[str, str], generator: random.Random):
        self._alternatives, self._entity_types, self._generator = alternatives, entity_types, generator
        self.words: list[str] = []
        self.mentions: dict[str, Mention] = {}  # by reference, such as `company2`
        self._relations: list[tuple[str, str, str]] = []
        self._expand_rule(_START_RULE, depth=0)
        self.words[:1] = [word[:1].upper() + word[1:] for word in self.words[:1]]

    def list_relations(self) -> list[Relation]:
        """Return the relations whose two entities were both generated."""
        return [
            Relation(name, self.mentions[head], self.mentions[tail])
            for name, head, tail in dict.fromkeys(self._relations)
            if head in self.mentions and tail in self.mentions
        ]

    def _expand_rule(self, name: str, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise InputError(f"the grammar's rule {name!r} is nested more than {_MAX_DEPTH} deep")
        text, _, relations = self._generator.choice(self._alternatives[name]).partition("=>")
        self._relations += _RELATION.findall(relations)
        for token in text.split():
            for word in filter(None, self._generator.choice(token.split("/")).split("~")):
                start, parts = len(self.words), word.split("+")
                for part in parts:
                    self._expand_symbol(part, depth)
                if len(parts) > 1:
                    self.words[start:] = ["".join(self.words[start:])]

    def _expand_symbol(self, symbol: str, depth: int) -> None:
        """Append a literal word, or the expansion of a reference such as `@company2`."""
        if not (reference := _REFERENCE.fullmatch(symbol)):
            self.words.append(symbol)
            return
        start = len(self.words)
        self._expand_rule(reference[1], depth + 1)
        if reference[1] in self._entity_types and start < len(self.words):
            self.mentions[symbol[1:]] = Mention(start, len(self.words), self._entity_types[reference[1]])
