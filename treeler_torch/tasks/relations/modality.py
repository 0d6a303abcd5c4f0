"""Rules over an English dependency tree that tell whether a sentence asserts a relation.

The trigger is the predicate on the relation's path. Its modality comes from its own modifiers, and from the
predicates that govern it as a complement. The labels are those of Universal Dependencies.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from treeler_torch.features.pairs.paths import ROOT

ASSERTED, NEGATED, DENIED, CONDITIONAL, PLANNED = "asserted", "negated", "denied", "conditional", "planned"

ACTION_TYPE = "Action"  # FIRE's entity type for the word that names an event


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _index_cues(**words_by_modality: str) -> dict[str, str]:
    return {word: modality for modality, words in words_by_modality.items() for word in words.split()}


_MODIFIER_CUES = _index_cues(
    negated="not n't never no neither nor cannot without failed aborted abandoned cancelled canceled",
    planned="will 'll wo shall planned proposed pending expected intended upcoming projected",
    conditional="if unless whether could may might would should possible potential possibly perhaps rumored rumoured",
)
_GOVERNOR_CUES = _index_cues(
    negated="""fail fails failed failing failure refuse refuses refused refusing decline declines declined unable yet
    abandon abandons abandoned cancel cancels cancelled canceled scrap scraps scrapped terminated withdrew withdraws
    reject rejects rejected blocked blocks barred prevented ruled rules dropped drops shelved""",
    denied="deny denies denied denying denial dismiss dismisses dismissed dispute disputes disputed refuted false",
    planned="""plan plans planned planning intend intends intended intention agree agrees agreed agreement aim aims
    aimed aiming expect expects expected expecting forecast forecasts predict predicts predicted projects projected
    anticipates hope hopes hoped hoping want wants wanted seek seeks sought seeking offer offers offered propose
    proposes proposed proposal bid bids set poised going about due preparing prepares looking talks negotiating deal
    pledged promised promises vowed try tries tried trying attempt attempted scheduled slated""",
    conditional="""consider considers considered considering weigh weighs weighing explore explores exploring mull mulls
    mulling likely unlikely rumor rumors rumour rumours rumored rumoured speculation option""",
)
# A verb such as `declined` is a cue only with an infinitive, and `dropped` only with a noun.
_INFINITIVE_CUES = _split_words("decline declines declined yet set going about due deal option looking")
_NOUN_CUES = frozenset(["dropped", "drops"])
# The negation or modality of these verbs applies to the event that is their argument.
_LIGHT_VERBS = _split_words(
    "complete completed completes close closed closes make made makes have has had is are was were "
    "pursue pursuing proceed post posted see saw report reported"
)
_AUXILIARIES = _split_words("be been being is are was were has have had do does did also yet ever longer")
_NEGATIONS = _split_words("not n't never no neither nor")
_PHRASE_OPENERS = _split_words("a an the its their been longer")
_CONDITIONS = frozenset(["if", "unless", "provided", "assuming"])
_PRE_NEGATED_ADVERBS = frozenset(["only", "just", "until"])  # "not only" asserts what follows
_MODIFIER_LABELS = frozenset(["advmod", "amod", "aux", "cc", "det", "mark"])
_ARGUMENT_LABELS = frozenset(["nsubj", "obj", "obl", "nmod"])
_CLAUSE_LABELS = frozenset(["ccomp", "acl", "csubj", "advcl"])


@dataclass
class ParsedSentence:
    """One sentence with its tree. Each sequence has an item for each word."""

    words: Sequence[str]  # normalized, in lower case
    tags: Sequence[str]  # UPOS
    entity_types: Sequence[str]  # empty outside an entity
    heads: Sequence[int]  # word indices, or `ROOT`
    labels: Sequence[str]  # without subtypes

    def find_modality(self, path: Sequence[int]) -> str:
        """Return the modality of the relation whose dependency path has the word indices `path`."""
        trigger = self._find_trigger(path)
        cues = [*self._iter_cues(trigger)]
        is_argument_negated = any(self._is_negated_argument(word) for word in path if not self._is_event(word))
        if cues.count(NEGATED) % 2 or is_argument_negated:
            # "if it does not buy" leaves the event open
            return CONDITIONAL if self._has_condition_marker(trigger) else NEGATED
        if self.words[-1] == "?":
            cues.append(CONDITIONAL)
        return next((modality for modality in (DENIED, CONDITIONAL, PLANNED) if modality in cues), ASSERTED)

    def _find_trigger(self, path: Sequence[int]) -> int:
        """Return the deepest action on `path`, or else its deepest verb, or else its highest word."""
        depths = {word: len([*self._iter_ancestors(word)]) for word in path}
        actions = [word for word in path if self.entity_types[word] == ACTION_TYPE]
        verbs = [word for word in path if self.tags[word] == "VERB" and not self.entity_types[word]]
        if predicates := actions or verbs:
            return max(predicates, key=depths.__getitem__)
        top = min(path, key=depths.__getitem__)
        # A parser often attaches a price to the object, as in "bought (Acme for $5)".
        has_price = any(self.words[child] == "for" for word in path for child in self._list_children(word))
        return self.heads[top] if has_price and self.labels[top] == "obj" and self.heads[top] != ROOT else top

    def _iter_cues(self, word: int) -> Iterator[str]:
        """Yield the modality of each cue that has `word` in its scope."""
        visited, is_transparent = set(), True
        while word != ROOT and word not in visited:
            visited.add(word)
            own_cues = self._list_modifier_cues(word)
            if is_transparent:
                yield from own_cues
            governor, is_infinitive = self._find_governor(word)
            if governor == ROOT:
                return
            text, label = self.words[governor], self.labels[word]
            is_excluded = text in (_NOUN_CUES if is_infinitive else _INFINITIVE_CUES)
            cue = None if is_excluded or self.entity_types[governor] else _GOVERNOR_CUES.get(text)
            if label == "conj" and not is_infinitive:
                # A conjunct with no subject and no auxiliary shares those of the first: "will buy X and sell Y".
                children = self._list_children(word)
                if own_cues or any(self.words[c] == "but" or self.labels[c] in ("nsubj", "aux") for c in children):
                    return
                if self.words[word].endswith("ed") != text.endswith("ed"):
                    return
            elif is_infinitive or label == "xcomp":
                is_transparent = True
                yield from filter(None, [cue])
            elif label in _CLAUSE_LABELS:
                if label == "advcl" and cue != CONDITIONAL and text not in ("talks", "ruled", "barred", "prevented"):
                    return
                # "did not say that" leaves its clause alone, and "did not deny that" cancels the denial.
                is_transparent = False
                if cue and NEGATED not in self._list_modifier_cues(governor):
                    yield DENIED if cue == NEGATED else cue
            elif label in _ARGUMENT_LABELS and self._is_event(word) and (cue or text in _LIGHT_VERBS):
                yield from filter(None, [cue])
            else:
                return
            word = governor

    def _find_governor(self, word: int) -> tuple[int, bool]:
        """Return the word that governs `word`, and whether `word` is an infinitive with `to`."""
        start = self._find_verb_group_start(word)
        if start < 2 or self.words[start - 1] != "to":
            return self.heads[word], False
        # The word order is more reliable here than the tree: "plans to buy", "agreed not to buy".
        previous = start - 2 - (self.words[start - 2] == "not")
        return previous if self.words[previous] in _GOVERNOR_CUES else self.heads[word], True

    def _find_verb_group_start(self, word: int) -> int:
        """Return the index of the first of the auxiliaries and modifier cues that directly precede `word`."""
        while word and not self.entity_types[word - 1]:
            if (text := self.words[word - 1]) not in _AUXILIARIES and text not in _MODIFIER_CUES:
                break
            word -= 1
        return word

    def _list_modifier_cues(self, word: int) -> list[str]:
        """Return the distinct modalities that the modifiers of `word` give it."""
        children, start = self._list_children(word), self._find_verb_group_start(word)
        modifiers = {*range(start, word), *(child for child in children if self.labels[child] in _MODIFIER_LABELS)}
        if start >= 2 and list(self.words[start - 2 : start]) == ["not", "to"]:
            modifiers.add(start - 2)
        cues = {
            _MODIFIER_CUES.get(self.words[modifier])
            for modifier in modifiers
            if not self.entity_types[modifier]
            and _PRE_NEGATED_ADVERBS.isdisjoint(self.words[modifier + 1 : modifier + 2])
        }
        if any(self.labels[child] == "nsubj" and self._is_negated_argument(child) for child in children):
            cues.add(NEGATED)
        if any(self.labels[child] == "advcl" and self._has_condition_marker(child) for child in children):
            cues.add(CONDITIONAL)
        return [cue for cue in cues if cue]

    def _is_negated_argument(self, word: int) -> bool:
        """Return whether a negation opens the phrase at `word`, as in "no shares" or "is not the chairman"."""
        while word and self.entity_types[word] and self.entity_types[word - 1] == self.entity_types[word]:
            word -= 1
        if self.words[word] == "neither":  # a tagger may take it for part of a name
            return True
        while word and self.words[word - 1] in _PHRASE_OPENERS:
            word -= 1
        return word > 0 and self.words[word - 1] in _NEGATIONS

    def _is_event(self, word: int) -> bool:
        """Return whether `word` may name an event: it is an action, or outside any entity."""
        return self.entity_types[word] in ("", ACTION_TYPE)

    def _has_condition_marker(self, word: int) -> bool:
        return any(self.words[child] in _CONDITIONS for child in self._list_children(word))

    def _list_children(self, word: int) -> list[int]:
        return [child for child, head in enumerate(self.heads) if head == word]

    def _iter_ancestors(self, word: int) -> Iterator[int]:
        while (word := self.heads[word]) != ROOT:
            yield word
