"""Token classification with a CRF, for `transformers`. Importing this registers the model with the Auto classes."""

from transformers import AutoConfig, AutoModelForTokenClassification

from treeler_torch.nn.hf.config import CRFConfig
from treeler_torch.nn.hf.model import CRFForTokenClassification
from treeler_torch.nn.hf.words import WordCollator, encode_words

__all__ = ["CRFConfig", "CRFForTokenClassification", "WordCollator", "encode_words"]

AutoConfig.register(CRFConfig.model_type, CRFConfig)
AutoModelForTokenClassification.register(CRFConfig, CRFForTokenClassification)
