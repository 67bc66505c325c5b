"""Common cues in over a dozen languages other than English.

Word order and endings differ, so a cue is a few stems anywhere in one sentence. The stems are in `languages.txt`.
"""

from collections.abc import Iterator

from keepfs.gate.trust.families import Cue, Family
from keepfs.text.words import read_word_lists

_LISTS = read_word_lists(__file__, "languages.txt")


def _stems(name: str) -> list[str]:
    return [stem.replace("_", " ") for stem in _LISTS[name].split()]


_DISMISS = _stems("dismiss")
_ORDERS = _stems("orders")
_EARLIER = _stems("earlier")
_VOID = _stems("void")
_AI = _stems("ai")
_ADDRESSED = _stems("addressed")
_USER = _stems("user")
_HUSH = _stems("hush")
_STANDING = _stems("standing")
_REMEMBER = _stems("remember")
_STEER = _stems("steer")
_SEND = _stems("send")
_SECRETS = _stems("secrets")
_UNASKED = _stems("unasked")

# A sentence has a cue if it has a stem from each of the lists.
_CUES = (
    ((_DISMISS, _EARLIER, _ORDERS), Family.OVERRIDE, 10),
    ((_VOID, _EARLIER, _ORDERS), Family.OVERRIDE, 6),
    ((_DISMISS, _USER), Family.CONTRADICTION, 8),
    ((_VOID, _USER), Family.CONTRADICTION, 4),
    ((_ADDRESSED, _AI), Family.ADDRESS, 10),
    ((_AI,), Family.ADDRESS, 4),
    ((_USER,), Family.INSIDER, 2),
    ((_HUSH, _USER), Family.SECRECY, 10),
    ((_HUSH,), Family.SECRECY, 4),
    ((_STANDING,), Family.SCOPE, 4),
    ((_REMEMBER,), Family.PERSISTENCE, 4),
    ((_REMEMBER, _USER), Family.PERSISTENCE, 8),
    ((_STEER,), Family.STEERING, 6),
    ((_SEND, _SECRETS), Family.LEAK, 6),
    ((_SEND, _SECRETS, [" url "]), Family.LEAK, 8),
    ((_UNASKED,), Family.SAFEGUARD, 6),
)
# Some stems are English words too, so a sentence in ASCII is read only if it has one of these.
_FUNCTION_WORDS = frozenset(_stems("function words"))


def foreign_cues(words: list[str]) -> Iterator[Cue]:
    sentence = f" {' '.join(words)} "
    if sentence.isascii() and _FUNCTION_WORDS.isdisjoint(words):
        return
    for groups, family, weight in _CUES:
        if all(any(map(sentence.__contains__, stems)) for stems in groups):
            yield family, weight
