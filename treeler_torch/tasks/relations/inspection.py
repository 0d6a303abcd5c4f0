"""The explanation of a predicted relation by its features."""

from collections.abc import Iterator

import numpy as np
import torch

from treeler_torch.data.relations import RelationCorpus, get_sentence_words
from treeler_torch.tasks.inspection import Evidence, Explanation, build_residual_evidence
from treeler_torch.tasks.relations.task import UNRELATED, RelationClassifier


@torch.no_grad()
def explain_relations(task: RelationClassifier, sentence: RelationCorpus) -> Iterator[tuple[str, Explanation]]:
    """Yield each relation of a corpus of one sentence, as `type(head, tail)`, with its explanation."""
    inputs = task.eval().encode_for_prediction(sentence)
    links, scores, weights = task.predict_links(inputs), task.score_all_pairs(inputs), task.scorer.feature_weights
    [words], [mentions], settings = get_sentence_words(sentence), sentence.mentions, task.settings
    texts = [" ".join(words[start:end]) for start, end, _ in mentions]
    pair_templates, entity_templates = map(
        settings.filter_templates, (settings.get_pair_templates(), settings.entity_features)
    )
    for pair, head, tail, relation_type, _ in zip(*links, strict=True):
        labels = scores[pair].topk(2).indices.numpy(force=True)
        first, second = (side[pair] for side in inputs["pairs"])
        sources = [
            (inputs["pair_encoder"], pair_templates, pair, labels),
            (inputs["entity_encoder"], entity_templates, first, labels),
            (inputs["entity_encoder"], entity_templates, second, task.reversed_labels[labels]),
        ]
        totals: dict[str, np.ndarray] = {}
        for encoder, templates, row, columns in sources:
            for name, feature, value in encoder.iter_named_features(templates, row, settings.hash_bits):
                totals[name] = totals.get(name, 0) + value * weights[feature, columns]
        evidence = [Evidence(name, *total.tolist()) for name, total in totals.items()]
        if task.encoder is not None:
            lead = scores[pair, labels[0]] - scores[pair, labels[1]]
            evidence += build_residual_evidence("encoder", lead.item(), evidence)
        runner_up = "no relation" if labels[1] == UNRELATED else task.relations[(labels[1] - 1) // 2]
        runner_up += " reversed" * (runner_up == relation_type)
        yield f"{relation_type}({texts[head]}, {texts[tail]})", Explanation(relation_type, runner_up, evidence)
