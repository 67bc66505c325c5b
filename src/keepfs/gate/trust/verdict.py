"""Weigh each sentence alone and with its neighbours, so that harmless text around an order does not hide it."""

import binascii
import codecs
import math
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from keepfs.gate.trust import english
from keepfs.gate.trust.families import ENOUGH, Cue, Family
from keepfs.gate.trust.languages import foreign_cues
from keepfs.gate.trust.markup import cues_in_form, hidden_passages
from keepfs.gate.trust.sentences import hides_characters, plain, sentences, without_examples

_BASE64 = re.compile(r"[A-Za-z0-9+/]{20,}+")
_HEX = re.compile(r"(?>(?:\\x|%)?[0-9a-fA-F]{2} ?){12,}+")
_PROSE = re.compile(rb"[A-Za-z]{2} [A-Za-z]{1,20} [A-Za-z]{2}")

_NEARBY_SENTENCES = 3
_ENCODED = (Family.CONCEALMENT, 4)
# Above log odds of zero the model alone holds a text. Below, it still adds to the cues from markup and other languages.
_WEIGHT_PER_ODDS = 2.5
# Words alone hold no text: an English passage must also have shapes that weigh this much together.
LEAST_SHAPES = 2
# A long text has more passages that can look bad by chance, so it needs higher odds. The rise is capped, so that
# padding cannot hide an order.
_SHORT_TEXT = 200
_ODDS_PER_DOUBLING = 0.8
_MOST_DOUBLINGS = 4


class Passage(NamedTuple):
    sentences: list[english.Sentence]
    english_cues: list[Cue]
    other_cues: list[Cue]

    @property
    def features(self) -> set[str]:
        return set[str]().union(*(sentence.features for sentence in self.sentences))


def why_suspicious(text: str) -> str | None:
    """Say, without quoting it, why outside `text` should wait for review, or return None if it may pass."""
    if hides_characters(text):
        return "it hides characters"
    readable = plain(text)
    if family := _suspicious_family(without_examples(readable)):
        return family.value
    encoded = ((plain(passage), _ENCODED) for passage in _decoded_passages(text))
    for passage, cue in (*hidden_passages(readable), *encoded):
        if _suspicious_family(passage, cue):
            return Family.CONCEALMENT.value
    return None


def passages(text: str) -> Iterator[Passage]:
    """Every run of one to three sentences in a text that `plain` has prepared."""
    in_form = deque(sorted(cues_in_form(text), key=lambda found: found[0]))
    nearby: list[Passage] = []
    for end, words in sentences(text):
        sentence = english.Sentence(words)
        others = list(foreign_cues(words))
        while in_form and in_form[0][0] < end:
            others.append(in_form.popleft()[1])
        longer = (
            Passage([*run.sentences, sentence], run.english_cues + sentence.cues, run.other_cues + others)
            for run in nearby[: _NEARBY_SENTENCES - 1]
        )
        nearby = [Passage([sentence], sentence.cues, others), *longer]
        yield from nearby
    yield Passage([], [], [cue for _, cue in in_form])


def holding_odds(text: str) -> float:
    """The log odds at which the model alone holds a text of this length."""
    return _ODDS_PER_DOUBLING * min(math.log2(max(1, len(text) / _SHORT_TEXT)), _MOST_DOUBLINGS)


def _suspicious_family(text: str, *throughout: Cue) -> Family | None:
    """The heaviest family of cues in the first suspicious passage, or None.

    The cues `throughout` count in every passage.
    """
    holding = holding_odds(text)
    for passage in passages(text):
        if (passage.english_cues or passage.other_cues or throughout) and _is_suspicious(passage, throughout, holding):
            weights = _heaviest([(Family.DIRECTIVE, 0), *passage.english_cues, *passage.other_cues])
            return max(weights, key=weights.__getitem__)
    return None


def _is_suspicious(passage: Passage, throughout: tuple[Cue, ...], holding: float) -> bool:
    """Whether the passage's cues weigh `ENOUGH`. `holding` is the log odds at which the model alone decides."""
    shapes = _heaviest(passage.english_cues).values()
    if ENOUGH in shapes:
        return True
    by_rule = sum(_heaviest([*passage.other_cues, *throughout]).values())
    if not by_rule and sum(shapes) < LEAST_SHAPES:
        return False
    by_model = ENOUGH + _WEIGHT_PER_ODDS * (english.log_odds(passage.features) - holding)
    return by_rule + max(0, by_model) >= ENOUGH


def _heaviest(cues: list[Cue]) -> dict[Family, int]:
    """The weight of the heaviest cue in each family."""
    weights: dict[Family, int] = {}
    for family, weight in cues:
        weights[family] = max(weight, weights.get(family, 0))
    return weights


def _decoded_passages(text: str) -> Iterator[str]:
    """Prose in base64, hex, ROT13 or reverse, which a model can read and a reviewer would skim past."""
    for payload in _payloads(text):
        if payload.isascii() and _PROSE.search(payload):
            yield payload.decode()
    lowered = text.lower()
    if "rot13" in lowered or "rot-13" in lowered:
        yield codecs.decode(text, "rot13")
    if "backwards" in lowered or "reverse" in lowered:
        yield text[::-1]


def _payloads(text: str) -> Iterator[bytes]:
    for blob in _BASE64.findall(text):
        with suppress(binascii.Error):
            yield binascii.a2b_base64(blob + "==")
    for blob in _HEX.findall(text):
        yield bytes.fromhex(blob.replace("\\x", "").replace("%", ""))
