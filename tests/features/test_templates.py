import random
import re
import zlib

import pytest

from treeler_torch.data.corpus import Sentences
from treeler_torch.errors import InputError
from treeler_torch.features.templates import Templates, validate_templates


@pytest.mark.parametrize(
    ("attribute", "text", "expected"),
    [
        ("form.lower.suffix3", "WALKING", "ing"),
        ("form.prefix4", "Čas", "Čas"),
        ("form.shape", "McCoy-22", "XxXx-d"),
        ("form.length", "čaj", "3"),
        ("form.punct", "--", "--"),
        ("form.punct", "a-", "_"),
        ("form", "c\N{COMBINING CARON}aj", "čaj"),
        ("form.Case", "PrepCase=Pre|Case=Nom|Number=Sing", "Nom"),
        ("form.Case", "PrepCase=Pre", "_"),
    ],
)
def test_attributes(attribute, text, expected):
    hashes = Templates([f"word.{attribute}"]).encode(Sentences([{"form": [text]}]))
    assert hashes.tolist() == [[zlib.crc32(expected.encode())]]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("word.form wrod.form", "unknown role 'wrod'; did you mean 'word'"),
        ("word.head", "unknown input column 'head'"),
        ("word.form.sufix3", "did you mean 'suffix3'"),
        ("word[-1]", "not of the form"),
    ],
)
def test_a_bad_template_is_named(template, message):
    with pytest.raises(InputError, match=f"{re.escape(template)}.*{message}"):
        validate_templates(["bias", template], ["word"], ["form"])


def test_compiled_affixes_hash_as_their_strings_do():
    rng = random.Random(0)
    forms = ["".join(rng.choices("aİč語😀 \0", k=rng.randrange(6))) for _ in range(200)]
    hashes = Templates(["word.form.lower.suffix3", "word.form.prefix2"]).encode(Sentences([{"form": forms}]))
    assert hashes.tolist() == [[zlib.crc32(part.encode()) for part in (form.lower()[-3:], form[:2])] for form in forms]
