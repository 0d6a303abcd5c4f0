import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Sentences
from treeler_torch.tasks.encoders import BiLSTMSettings
from treeler_torch.tasks.encoders.bilstm import BiLSTMEncoder

TRAINING = ["the cat saw the Cat", "čaj čaj", "a walking talking cat"]


def make_corpus(*texts):
    return Sentences([{"form": text.split(" ")} for text in texts])


def make_encoder(**settings):
    torch.manual_seed(0)
    settings = BiLSTMSettings(embedding_size=6, hidden_size=5, **settings)
    return BiLSTMEncoder(settings, BiLSTMEncoder.build_vocabulary(settings, make_corpus(*TRAINING), ["form"])).eval()


def compute_states(encoder, *texts):
    corpus = make_corpus(*texts)
    return encoder(encoder.encode(corpus), Batch(corpus, np.arange(len(corpus))))


def test_the_layers_are_torchs_bidirectional_lstm_over_packed_sequences():
    encoder, embedded = make_encoder(layers=2), []
    encoder.layers[0].register_forward_pre_hook(lambda _, arguments: embedded.append(arguments[0]))
    states = compute_states(encoder, *TRAINING)

    reference = torch.nn.LSTM(12, 5, num_layers=2, bidirectional=True, batch_first=True)
    reference.load_state_dict(
        {
            name.replace("l0", f"l{depth}") + suffix: weight
            for depth, layer in enumerate(encoder.layers)
            for suffix, lstm in [("", layer.rightward), ("_reverse", layer.leftward)]
            for name, weight in lstm.state_dict().items()
        }
    )
    packed = pack_padded_sequence(embedded[0], [5, 2, 4], batch_first=True, enforce_sorted=False)
    for actual, expected, length in zip(
        states, *pad_packed_sequence(reference(packed)[0], batch_first=True), strict=True
    ):
        torch.testing.assert_close(actual[:length], expected[:length])


def test_a_sentence_does_not_depend_on_its_batch():
    encoder = make_encoder()
    torch.testing.assert_close(
        compute_states(encoder, "x" * 5000 + " the cat", "a cat")[1, :2], compute_states(encoder, "a cat")[0]
    )


def test_rare_words_are_encoded_by_their_characters():
    settings = BiLSTMSettings(columns=["form", "upos"])
    assert BiLSTMEncoder.build_vocabulary(settings, make_corpus(*TRAINING), ["form"])["columns"] == {
        "form": ["cat", "the", "čaj"]
    }
    walking, talking, tea, decomposed, greek, hebrew = compute_states(
        make_encoder(), "walking", "talking", "čaj", "c\N{COMBINING CARON}aj", "αβ", "אב"
    )
    assert not torch.allclose(walking, talking)
    torch.testing.assert_close((tea, greek), (decomposed, hebrew))
