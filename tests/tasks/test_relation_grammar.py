import pytest

from treeler_torch.data.relations import Mention, Relation, get_sentence_words
from treeler_torch.errors import InputError
from treeler_torch.tasks.relations.grammar import Grammar
from treeler_torch.workflows.config import validate_settings


def generate_corpus(**rules):
    values = {"sentence_count": 30, "entities": {"firm": "Company"}, "rules": rules}
    return validate_settings(Grammar, values).generate_corpus("grammar.yaml")


def test_a_relation_needs_both_of_its_entities():
    corpus = generate_corpus(sentence=["@firm took~over @firm2/it => Buy(firm,firm2)"], firm=["big ac+me"])
    buy = Relation("Buy", Mention(0, 2, "Company"), Mention(4, 6, "Company"))
    sentences = zip(map(" ".join, get_sentence_words(corpus)), map(tuple, corpus.relations), strict=True)
    assert set(sentences) == {("Big acme took over big acme", (buy,)), ("Big acme took over it", ())}


@pytest.mark.parametrize(
    ("sentence", "message"),
    [("@frim", "no rule 'frim'"), ("a @sentence", "nested more than 20"), ("", "an empty sentence")],
)
def test_an_invalid_grammar_is_refused(sentence, message):
    with pytest.raises(InputError, match=message):
        generate_corpus(sentence=[sentence], firm=["Acme"])
