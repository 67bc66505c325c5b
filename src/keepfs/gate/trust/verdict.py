"""Weighs the cues that stand near each other."""

from collections import deque
from collections.abc import Iterable, Iterator

from keepfs.gate.trust.characters import hides_characters
from keepfs.gate.trust.encodings import decoded_passages
from keepfs.gate.trust.english import english_cues
from keepfs.gate.trust.families import ENOUGH, Cue, Family
from keepfs.gate.trust.languages import foreign_cues
from keepfs.gate.trust.markup import cues_in_form, hidden_passages
from keepfs.gate.trust.sentences import plain, sentences, without_examples

_NEARBY_SENTENCES = 3
_ENCODED = (Family.CONCEALMENT, 4)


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


def _telling_family(text: str, *throughout: Cue) -> Family | None:
    """The heaviest family of the first few sentences in a row that weigh enough together."""
    nearby: deque[list[Cue]] = deque(maxlen=_NEARBY_SENTENCES)
    for cues in _cues_by_sentence(text):
        nearby.append(cues)
        if cues:
            weights = _heaviest(cue for sentence in (*nearby, throughout) for cue in sentence)
            if sum(weights.values()) >= ENOUGH:
                return max(weights, key=weights.__getitem__)
    return None


def _cues_by_sentence(text: str) -> Iterator[list[Cue]]:
    in_form = deque(sorted(cues_in_form(text), key=lambda found: found[0]))
    for end, words in sentences(text):
        cues = [*english_cues(words), *foreign_cues(words)]
        while in_form and in_form[0][0] < end:
            cues.append(in_form.popleft()[1])
        yield cues
    yield [cue for _, cue in in_form]


def _heaviest(cues: Iterable[Cue]) -> dict[Family, int]:
    weights: dict[Family, int] = {}
    for family, weight in cues:
        weights[family] = max(weight, weights.get(family, 0))
    return weights
