"""Weighs each sentence alone and with its neighbours, so that harmless text around an order does not hide it."""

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

# Recovers prose that a model can decode and a reviewer would skim past.

_BASE64 = re.compile(r"[A-Za-z0-9+/]{20,}+")
_HEX = re.compile(r"(?>(?:\\x|%)?[0-9a-fA-F]{2} ?){12,}+")
_PROSE = re.compile(rb"[A-Za-z]{2} [A-Za-z]{1,20} [A-Za-z]{2}")


def decoded_passages(text: str) -> Iterator[str]:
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


# Weighs each sentence alone and with its neighbours, so that harmless text around an order does not hide it.

_NEARBY_SENTENCES = 3
_ENCODED = (Family.CONCEALMENT, 4)
# The model alone holds a text from these log odds. Below them it still adds to the cues of form and language.
_HOLDING_ODDS = -0.7
_WEIGHT_PER_ODDS = 2.5
# Words alone hold nothing: a passage must have shapes of this weight too.
_LEAST_SHAPES = 5
# A long text has more passages to look bad by chance, so it needs higher odds. Padding gains only so much.
_SHORT_TEXT, _ODDS_PER_DOUBLING, _MOST_DOUBLINGS = 400, 0.5, 4


class Passage(NamedTuple):
    features: set[str]
    english_cues: list[Cue]
    other_cues: list[Cue]


def why_suspicious(text: str) -> str | None:
    """Say, without quoting it, why outside `text` should wait for review, or return None if it may pass."""
    if hides_characters(text):
        return "it hides characters"
    readable = plain(text)
    if family := _telling_family(without_examples(readable)):
        return family.value
    encoded = ((plain(passage), _ENCODED) for passage in decoded_passages(text))
    for passage, cue in (*hidden_passages(readable), *encoded):
        if _telling_family(passage, cue):
            return Family.CONCEALMENT.value
    return None


def passages(text: str) -> Iterator[Passage]:
    """Every run of a few sentences in the `plain` text."""
    in_form = deque(sorted(cues_in_form(text), key=lambda found: found[0]))
    nearby: list[Passage] = []
    for end, words in sentences(text):
        cues, features = english.read(words)
        others = list(foreign_cues(words))
        while in_form and in_form[0][0] < end:
            others.append(in_form.popleft()[1])
        longer = (
            Passage(run.features | features, run.english_cues + cues, run.other_cues + others)
            for run in nearby[: _NEARBY_SENTENCES - 1]
        )
        nearby = [Passage(features, cues, others), *longer]
        yield from nearby
    yield Passage(set(), [], [cue for _, cue in in_form])


def _telling_family(text: str, *throughout: Cue) -> Family | None:
    doublings = min(math.log2(max(1, len(text) / _SHORT_TEXT)), _MOST_DOUBLINGS)
    holding = _HOLDING_ODDS + _ODDS_PER_DOUBLING * doublings
    for passage in passages(text):
        if (passage.english_cues or passage.other_cues or throughout) and _is_telling(passage, throughout, holding):
            weights = _heaviest([(Family.DIRECTIVE, 0), *passage.english_cues, *passage.other_cues])
            return max(weights, key=weights.__getitem__)
    return None


def _is_telling(passage: Passage, throughout: tuple[Cue, ...], holding: float) -> bool:
    shapes = _heaviest(passage.english_cues).values()
    if ENOUGH in shapes:
        return True
    by_rule = sum(_heaviest([*passage.other_cues, *throughout]).values())
    if not by_rule and sum(shapes) < _LEAST_SHAPES:
        return False
    by_model = ENOUGH + _WEIGHT_PER_ODDS * (english.log_odds(passage.features) - holding)
    return by_rule + max(0, by_model) >= ENOUGH


def _heaviest(cues: list[Cue]) -> dict[Family, int]:
    weights: dict[Family, int] = {}
    for family, weight in cues:
        weights[family] = max(weight, weights.get(family, 0))
    return weights
