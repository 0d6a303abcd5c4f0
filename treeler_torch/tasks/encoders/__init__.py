"""Encoders for the tasks. An encoder maps a corpus's columns to a state for each word."""

from importlib.util import find_spec

from treeler_torch.errors import InputError
from treeler_torch.tasks.encoders.encoder import Encoder
from treeler_torch.tasks.encoders.settings import BiLSTMSettings, EncoderSettings, TransformerSettings

__all__ = ["BiLSTMSettings", "Encoder", "EncoderSettings", "TransformerSettings", "get_encoder_class"]


def get_encoder_class(settings: EncoderSettings) -> type[Encoder]:
    """Import and return the encoder class that `settings` describes."""
    if isinstance(settings, BiLSTMSettings):
        from treeler_torch.tasks.encoders.bilstm import BiLSTMEncoder

        return BiLSTMEncoder
    if not find_spec("transformers"):
        raise InputError('a transformer encoder needs an extra: in a clone, run pip install ".[transformers]"')
    from treeler_torch.tasks.encoders.transformer import TransformerEncoder

    return TransformerEncoder
