"""The inspection protocols for a chain task: explanations, heat maps and named transitions."""

from abc import abstractmethod

import numpy as np
import torch

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Corpus
from treeler_torch.errors import InputError
from treeler_torch.tasks.chain_task import ChainTask, Settings
from treeler_torch.tasks.inspection import Evidence, Explanation, Heatmap, build_residual_evidence
from treeler_torch.tasks.task import Inputs, NamedWeight

_CONTEXTS_PER_TAG = 10


class InspectableChainTask(ChainTask[Settings]):
    """A chain task whose features have names."""

    @abstractmethod
    def get_emission_terms(
        self, corpus: Corpus, inputs: Inputs, batch: Batch, index: int
    ) -> list[tuple[str, np.ndarray]]:
        """Return the named terms `[L]` that sum to the emission scores of word `index`, in a batch of one sentence."""

    @torch.no_grad()
    def explain(self, corpus: Corpus, word: int) -> Explanation:
        """Compare the best sequence with the best in which `word` has another tag.

        The evidence sums to the difference of their scores.
        """
        if len(self.tags) == 1:
            raise InputError(f"the model has only one tag, {self.tags[0]}, so there is no alternative to compare")
        sentence = np.searchsorted(corpus.offsets, [word], side="right") - 1
        index, inputs = word - int(corpus.offsets[sentence[0]]), self.eval().encode_for_prediction(corpus)
        batch = Batch(corpus, sentence)
        chain = self.score_batch(inputs, batch).precise()
        best, allowed = chain.argmax(), torch.ones_like(chain.scores[0], dtype=torch.bool)
        allowed[0, index, best[0, index]] = False
        runner_up = chain.restrict(allowed).argmax()
        paths = np.concatenate([best.numpy(force=True), runner_up.numpy(force=True)])  # [2, N]
        tags = paths[:, index]

        terms = self.get_emission_terms(corpus, inputs, batch, index)
        evidence = [Evidence(name, *scores[tags].tolist()) for name, scores in terms]
        if (transitions := getattr(chain.scores, "transitions", None)) is not None and transitions.dim() == 2:
            path_scores = transitions.numpy(force=True)[paths[:, :-1], paths[:, 1:]]
            for name, neighbour in [("previous tag", index - 1), ("next tag", index + 1)]:
                if 0 <= neighbour < paths.shape[1]:
                    names = " / ".join(dict.fromkeys(self.tags[tag] for tag in paths[:, neighbour]))
                    evidence.append(Evidence(f"{name}={names}", *path_scores[:, min(index, neighbour)].tolist()))
        difference = float(chain.score(best) - chain.score(runner_up))
        evidence += build_residual_evidence("the rest of the sequence", difference, evidence)
        return Explanation(self.tags[tags[0]], self.tags[tags[1]], evidence)

    def heatmap(self, corpus: Corpus, inputs: Inputs, sentence: int) -> Heatmap:
        """Return the tag marginals, with a row for each tag and a column for each word."""
        batch = Batch(corpus, np.array([sentence]))
        marginals = self.apply_temperature(self.score_batch(inputs, batch)).marginals()[0].numpy(force=True)
        gold = np.equal.outer(np.arange(len(self.tags)), self.targets(corpus)["tags"][batch.word_indices])
        return Heatmap(self.tags, [corpus["form"][word] for word in batch.word_indices], marginals.T, gold)

    def find_top_transitions(self, scores: np.ndarray) -> list[NamedWeight]:
        """Return each tag's highest-scoring legal contexts, from `scores` `[L, L]` or `[L, L, L]`."""
        if self.penalties is not None:
            penalties = self.penalties[:-1, :-1].numpy(force=True)
            scores = scores + penalties + (penalties[..., None] if scores.ndim == 3 else 0)

        def format_context(context: np.intp) -> str:
            return " ".join(["after", *(self.tags[tag] for tag in np.unravel_index(context, scores.shape[1:]))])

        rows = [
            NamedWeight(format_context(context), tag, float(weights[context]))
            for tag, weights in zip(self.tags, scores.reshape(-1, len(self.tags)).T, strict=True)
            for context in np.argsort(-weights, kind="stable")[:_CONTEXTS_PER_TAG]
            if np.isfinite(weights[context])
        ]
        return sorted(rows, key=lambda row: -row.weight)
