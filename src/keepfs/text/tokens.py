"""Estimate a text's tokens from above, with no tokenizer to load.

A common English word costs one token. Any other word is priced by its pairs of letters, which tells English from
Finnish or a random id. Digits, marks, spaces and other scripts are priced by the rules below.

`benchmarks/train_tokens.py` writes the common words and the costs of the pairs to `token_costs.py`. It fits them to
stay above the largest of the GPT-2, cl100k_base and o200k_base counts. The result is a measured estimate, not a proven
bound: a short passage that is dense with rare words can have more tokens.

Lines can be counted one by one: `count_tokens(a + "\\n" + b) <= count_tokens(a) + count_tokens(b) + 1`.
"""

from functools import cache
from itertools import cycle, pairwise
from math import ceil

from keepfs.text import token_costs

# Costs are in eighths of a token, so that sums are exact.
TOKEN = 8
# Added once to each text, because a short one has too few words for their errors to cancel out.
_MARGIN = 3 * TOKEN
# Added for each rare word beyond the number of common ones. Such words tend to be rarer than their letters suggest.
_JARGON_SURCHARGE = 3

# The cost of each occurrence of a pattern in the text's shape. The shape of "Port 80!" is "Aaaa 00."
_SHAPE_COSTS = (
    (b"x", 8),  # a control character, or one byte of a character outside ASCII
    (b" ", 8),  # GPT-2 spends a token on every space of an indent
    (b".", 8),  # punctuation
    (b"0", 8),  # a digit
    (b"A", 2),  # capitals split more often than small letters
    (b" a", -8),  # a space joins the word or mark after it, but not a number
    (b" A", -8),
    (b" .", -8),
    (b"Aa", -1),
    (b"aA", 2),  # camelCase
    (b"00", -5),
    (b"..", -2),
)

# Outside ASCII a byte can cost a whole token, but these two-byte letters are one token in all three.
_ONE_TOKEN_LETTERS = frozenset(
    "авдеиклмнорстуыья"  # Cyrillic
    "αβγεικλμνοπρςστω"  # Greek
    "אבהוילמרשת"  # Hebrew
    "ابةتدرسعلمنهوي"  # Arabic
)


def _byte_table(replacements: dict[bytes, bytes], *, default: bytes) -> bytes:
    table = bytearray(default * 256)
    for originals, replacement in replacements.items():
        for original, new in zip(originals, cycle(replacement)):
            table[original] = new
    return bytes(table)


_LOWER = b"abcdefghijklmnopqrstuvwxyz"
_UPPER = _LOWER.upper()
_PRINTABLE = bytes(range(ord("!"), ord("~") + 1))
_TO_SHAPE = _byte_table({_PRINTABLE: b".", _LOWER: b"a", _UPPER: b"A", b"0123456789": b"0", b" ": b" "}, default=b"x")
_TO_WORDS = _byte_table({_LOWER + _UPPER: _LOWER}, default=b" ")
_TO_ALPHABET_POSITION = _byte_table({_LOWER: bytes(range(1, 27))}, default=b"\0")
_FROM_DIGIT = bytes.maketrans(b"0123456789", bytes(range(10)))
_PAIR_COSTS = [row.encode().translate(_FROM_DIGIT) for row in token_costs.PAIR_COSTS]


def count_tokens(text: str) -> int:
    """Estimate from above how many tokens a language model's tokenizer makes of `text`."""
    cost, letters = price_by_rule(text, _common_words())
    cost += sum([_PAIR_COSTS[first][second] for first, second in pairwise(letters)])
    # Two rules of thumb are floors, so that a budget also holds for someone who checks it with either of them:
    # a token for every four characters, and a token for every word.
    return max(ceil(cost / TOKEN), ceil(len(text) / 4), len(text.split()))


def price_by_rule(text: str, common_words: frozenset[bytes]) -> tuple[int, bytes]:
    """Return the cost of everything but the letters of rare words, and those letters.

    The letters are numbered from 1 to 26, with a 0 before and after each word.
    """
    encoded = text.encode("utf-8", "surrogatepass")
    words = encoded.translate(_TO_WORDS).split()
    rare_words = [word for word in words if word not in common_words]
    common_count = len(words) - len(rare_words)
    cost = TOKEN * common_count + _JARGON_SURCHARGE * max(0, len(rare_words) - common_count)

    shape = encoded.translate(_TO_SHAPE)
    cost += sum([each * shape.count(pattern) for pattern, each in _SHAPE_COSTS])
    if not text.isascii():
        cost -= TOKEN * sum(map(_ONE_TOKEN_LETTERS.__contains__, text))
    if text.strip():
        cost += _MARGIN
    return cost, b" ".join([b"", *rare_words, b""]).translate(_TO_ALPHABET_POSITION)


@cache
def _common_words() -> frozenset[bytes]:
    return frozenset(token_costs.COMMON_WORDS.split())
