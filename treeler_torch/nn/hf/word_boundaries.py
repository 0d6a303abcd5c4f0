"""Finding words in raw text, and in token ids that come without a word mask."""

import base64
import zlib

import numpy as np
import regex
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from treeler_torch.nn.hf.words import WordTokenizer

_SPACE = r"\s\p{Cc}\u200b\ufeff"
_PUNCTUATION = r"\p{P}\p{S}"
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_STANDALONE = regex.compile(rf"[{_PUNCTUATION}{_UNSPACED_SCRIPTS}](?<!\ufffd)")  # U+FFFD is part of a character's bytes
_WORD = regex.compile(
    rf"""(?<=\p{{L}})['’](?:s|t|d|m|re|ve|ll)\b
    | (?=[{_PUNCTUATION}])(\X)\1*(?!\p{{M}})
    | (?=[{_PUNCTUATION}{_UNSPACED_SCRIPTS}])\X
    | (?:(?![{_SPACE}{_PUNCTUATION}{_UNSPACED_SCRIPTS}])\X)+""",
    regex.VERBOSE,
)
_FLAG_COUNT = 6


def find_word_spans(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each word of `text`.

    A word is a clitic such as 's, a run of one punctuation mark or symbol, one character of a script that is written
    without spaces, or a run of other characters. Combining marks stay with their base character.
    """
    return [match.span() for match in _WORD.finditer(text)]


def compute_token_flags(tokenizer: PreTrainedTokenizerBase) -> str:
    """Describe each token's effect on word boundaries, as compressed text for config.json.

    Each token is decoded between two copies of a word, which shows its spaces under any convention for marking them.
    """
    word_tokenizer = WordTokenizer(tokenizer)
    inputs, (start,) = word_tokenizer.tokenize(["a"])
    context_ids = inputs["input_ids"][start : -word_tokenizer.count_special_tokens()[1] or None]
    sequences = [context_ids, *([*context_ids, token_id, *context_ids] for token_id in range(len(tokenizer)))]
    decode = tokenizer.backend_tokenizer.decode_batch if tokenizer.is_fast else tokenizer.batch_decode
    context, *texts = (text.strip(" ") for text in decode(sequences, skip_special_tokens=False))
    flags = np.array([_describe_token(text[len(context) : -len(context)]) for text in texts])
    flags[tokenizer.all_special_ids] = _describe_token(" \n ")
    if tokenizer.unk_token_id not in (None, tokenizer.eos_token_id):
        flags[tokenizer.unk_token_id] = _describe_token(". ")
    return base64.b64encode(zlib.compress(np.packbits(flags, 1).tobytes(), 9)).decode()


def parse_token_flags(encoded_flags: str) -> Tensor:
    """Return the flags, bool [V + 1, 6]. The last row is for tokens that were added later, which are whole words."""
    packed = np.frombuffer(zlib.decompress(base64.b64decode(encoded_flags)), np.uint8)
    flags = np.unpackbits(packed[:, None], 1, _FLAG_COUNT).astype(bool)
    return torch.tensor(np.vstack([flags, _describe_token(" a ")]), device="cpu")


def find_word_starts(token_flags: Tensor, input_ids: Tensor, attention_mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return two masks [B, N]: of the tokens that start a word, and of the tokens that are in a word."""
    flags = token_flags[input_ids.clamp(max=token_flags.shape[0] - 1)]
    is_text, is_space, has_space_before, has_space_after, starts_standalone, ends_standalone = flags.unbind(2)
    if attention_mask is not None:
        is_text = is_text & attention_mask.bool()

    def shift(mask: Tensor, offset: int) -> Tensor:
        """Return the value at each position plus `offset`, which is 1 or -1; False beyond the ends."""
        return torch.constant_pad_nd(mask, (1, 1)).narrow(1, 1 + offset, mask.shape[1])

    # A lone space is the first subword of the word after it, unless that word has its own.
    is_in_word = is_text & (~is_space | shift(is_text & ~has_space_before, 1))
    follows_space = has_space_before & shift(has_space_after, -1)
    follows_break = (starts_standalone | shift(ends_standalone, -1)) & ~shift(is_space, -1)
    return is_in_word & (follows_space | follows_break | ~shift(is_in_word, -1)), is_in_word


def _describe_token(text: str) -> tuple[bool, ...]:
    """Return the flags, in the order of `find_word_starts`, of a token that decodes to `text` between two words."""
    content = text.strip(" ")
    return (
        not content.isspace(),
        not content,
        text.startswith(" "),
        text.endswith(" "),
        bool(_STANDALONE.match(content)),
        bool(_STANDALONE.match(content[-1:])),
    )
