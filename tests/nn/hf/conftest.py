from importlib.util import find_spec

import pytest

from tests.nn.random_layers import BIO

if find_spec("transformers"):
    from tests.nn.hf.fixtures import TAGS, WORDS
    from tests.nn.tiny_encoders import save_encoder, transformers
    from treeler_torch.nn.hf import CRFForTokenClassification, encode_words
else:
    collect_ignore_glob = ["*.py"]


@pytest.fixture
def tokenizer(tmp_path, request):
    return save_encoder(tmp_path, getattr(request, "param", "bert"))


@pytest.fixture
def make_model(tmp_path, tokenizer):
    def make_model(**options):
        model = CRFForTokenClassification.from_encoder(tmp_path, BIO, **options)
        for parameter in (*model.crf.parameters(), model.tagger.classifier.weight):
            parameter.data.normal_(std=0.5)
        model.tagger.classifier.bias.data[0] = -5  # favours entities
        return model

    return make_model


@pytest.fixture
def examples(tokenizer):
    return [encode_words(tokenizer, words, tags) for words, tags in zip(WORDS, TAGS, strict=True)]


@pytest.fixture
def batch(tokenizer, examples):
    return transformers.DataCollatorForTokenClassification(tokenizer)(examples)
