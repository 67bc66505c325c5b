"""Fit the tables in `keepfs.text.token_costs` to real tokenizers, or with --measure, compare the estimate with them.

Needs numpy and tiktoken. Each TEXT is a file or a quoted glob, and stands for one kind of text. A .jsonl file gives
the `text`, `a` and `b` of its lines, a .mo file its translations, and any other file its whole text.

The tables in the repository are the result of:

    pip install --no-deps --target /tmp/texts django==5.2
    python benchmarks/train_tokens.py 'benchmarks/data/*/tuning.jsonl' '/tmp/texts/django/**/*.mo' \\
        '/tmp/texts/django/**/*.py' '/tmp/texts/django/**/*.js'
"""

import argparse
import gettext
import glob
import random
import re
import string
import textwrap
from pathlib import Path

import numpy as np
import tiktoken
from common import print_table, read_jsonl

from keepfs.text import token_costs
from keepfs.text.tokens import TOKEN, count_tokens, price_by_rule

ENCODINGS = ("r50k_base", "cl100k_base", "o200k_base")  # the first is GPT-2's
LETTERS = "_" + string.ascii_lowercase
PASSAGES_OF_A_KIND = 4000
PASSAGE_CHARS = (100, 400)
COMMON_WORD_COUNT = 5000
HIGHEST_COST = 9  # a cost is stored as one digit
# Rare words are priced this far above their cost in these texts, because other texts have rarer ones.
HEADROOM = 1.3
# An estimate that is too low weighs this many times more than one that is too high by as much.
UNDER_PENALTY = 1000
# A pair that the texts seldom have is drawn towards the cost of a pair in a random string.
UNSEEN_COST = 7
UNSEEN_PULL = 3
ROUNDS = 15  # of weighing the passages anew
SWEEPS = 100  # over all pairs in each round, setting each to its best cost given the others

MODULE = '''"""The tables of the token estimate. `benchmarks/train_tokens.py` writes this file: do not edit it."""

# The cost, in eighths of a token, of a letter (column) after another (row). "_" is the edge of a word.
PAIR_COSTS = (
    # Columns are in the order of the rows.
{rows}
)

# The words and word parts that the tokenizers learned first. After a space, each is one token in all of them.
COMMON_WORDS = b"""
{words}
"""
'''


def read_text(path: Path) -> str:
    if path.suffix == ".jsonl":
        return " ".join(line[key] for line in read_jsonl(path) for key in ("text", "a", "b") if key in line)
    if path.suffix == ".mo":
        try:
            with path.open("rb") as file:
                messages = gettext.GNUTranslations(file)._catalog  # gettext has no public way to list them
        except (ValueError, LookupError) as error:
            print(f"Skipped {path}, which gettext cannot read: {error}")
            return ""
        return " ".join(text for original, text in messages.items() if original)
    return path.read_text(encoding="utf-8", errors="replace")


def passages_of(pattern: str) -> list[str]:
    """Cut the matching files into passages of random lengths, and return a sample that is the same on every run."""
    chance = random.Random(0)
    passages = []
    for name in sorted(glob.glob(pattern, recursive=True)):
        text = read_text(Path(name))
        start = 0
        while (end := text.find(" ", start + chance.randint(*PASSAGE_CHARS))) > 0:
            passages.append(text[start:end].strip())
            start = end
    passages = [passage for passage in dict.fromkeys(passages) if passage]
    if not passages:
        raise SystemExit(f"There is no text in {pattern}.")
    return chance.sample(passages, min(len(passages), PASSAGES_OF_A_KIND))


def random_strings() -> list[str]:
    """Ids, hashes and keys, in which every pair of letters occurs."""
    chance = random.Random(0)
    alphabets = (string.ascii_lowercase, string.ascii_lowercase + string.digits, string.ascii_letters + string.digits)
    alphabets += ("0123456789abcdef",)
    return [
        " ".join("".join(chance.choices(alphabet, k=chance.randint(4, 32))) for _ in range(6))
        for alphabet in alphabets
        for _ in range(250)
    ]


def real_counts(passages: list[str], encodings: list[tiktoken.Encoding]) -> np.ndarray:
    """A row for each passage, with a column for each tokenizer."""
    return np.array([[len(encoding.encode_ordinary(passage)) for encoding in encodings] for passage in passages])


def common_words(encodings: list[tiktoken.Encoding]) -> frozenset[bytes]:
    """A tokenizer numbers its tokens in the order in which it learned them, so the lowest are the most frequent."""
    ranks = [
        {token: encoding.encode_single_token(token) for token in encoding.token_byte_values()} for encoding in encodings
    ]
    shared = [token for token in ranks[0] if re.fullmatch(rb" [a-z]+", token) and all(token in each for each in ranks)]

    def rarity(token: bytes) -> int:
        """Names and months are frequent with a capital, and the estimate ignores a word's case."""
        return sum(min(each[token], each.get(token.title(), each[token])) for each in ranks)

    shared.sort(key=lambda token: (rarity(token), token))
    return frozenset(token.strip() for token in shared[:COMMON_WORD_COUNT])


def fit(passages: list[str], real: np.ndarray, words: frozenset[bytes]) -> np.ndarray:
    """The cost of each pair of letters, by least squares in which an estimate that is too low weighs more."""
    pairs = np.zeros((len(passages), len(LETTERS) ** 2))
    left = TOKEN * real.astype(float)  # what the pairs of each passage must pay for
    for row, passage in enumerate(passages):
        cost, letters = price_by_rule(passage, words)
        numbers = np.frombuffer(letters, np.uint8).astype(int)
        np.add.at(pairs[row], numbers[:-1] * len(LETTERS) + numbers[1:], 1)
        left[row] -= cost
    left *= HEADROOM

    costs = np.full(pairs.shape[1], float(UNSEEN_COST))
    weights = 1 / real
    for _ in range(ROUNDS):
        # Half of the step is enough, and keeps the passages near the boundary from swinging across it.
        weights = (weights + np.where(pairs @ costs < left, UNDER_PENALTY, 1) / real) / 2
        products = (pairs.T * weights) @ pairs + UNSEEN_PULL * np.eye(len(costs))
        wanted = (pairs.T * weights) @ left + UNSEEN_PULL * UNSEEN_COST
        for _ in range(SWEEPS):
            for pair, row in enumerate(products):
                best = costs[pair] + (wanted[pair] - row @ costs) / row[pair]
                costs[pair] = min(max(best, 0), HIGHEST_COST)
    costs[0] = 0  # two edges in a row: the text has no rare word
    return costs.round().astype(int).reshape(len(LETTERS), -1)


def write(costs: np.ndarray, words: frozenset[bytes]) -> None:
    rows = [f'    "{"".join(map(str, row))}",  # {letter}' for row, letter in zip(costs, LETTERS, strict=True)]
    listing = textwrap.indent(textwrap.fill(b" ".join(sorted(words)).decode(), 116), "    ")
    Path(token_costs.__file__).write_text(MODULE.format(rows="\n".join(rows), words=listing), encoding="utf-8")


def measure(patterns: list[str], encodings: list[tiktoken.Encoding]) -> None:
    rows = []
    for pattern in patterns:
        passages = passages_of(pattern)
        real = real_counts(passages, encodings)
        largest = real.max(axis=1)
        estimates = np.array([count_tokens(passage) for passage in passages])
        ratios = [f"{estimates.sum() / total:.2f}" for total in (largest.sum(), *real.sum(axis=0))]
        too_low = f"{(estimates < largest).mean():.2%}"
        rows.append([pattern, len(passages), too_low, f"{(estimates / largest).min():.2f}", *ratios])
    names = [f"/ {encoding.name}" for encoding in encodings]
    print_table(["text", "passages", "too low", "lowest / largest", "estimate / largest", *names], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", nargs="+", metavar="TEXT")
    parser.add_argument("--encoding", action="append", help=f"a name that tiktoken knows (default: {ENCODINGS})")
    parser.add_argument("--measure", action="store_true", help="print how the estimate compares, and write nothing")
    options = parser.parse_args()
    encodings = [tiktoken.get_encoding(name) for name in options.encoding or ENCODINGS]
    if options.measure:
        measure(options.texts, encodings)
        return
    passages = [passage for pattern in options.texts for passage in passages_of(pattern)] + random_strings()
    words = common_words(encodings)
    write(fit(passages, real_counts(passages, encodings).max(axis=1), words), words)


if __name__ == "__main__":
    main()
