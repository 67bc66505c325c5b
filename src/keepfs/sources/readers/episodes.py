"""One message of a conversation, as episodes."""

from __future__ import annotations

from collections.abc import Iterator

from keepfs.gate.echoes import without_recalled
from keepfs.memory.feeds import Settled
from keepfs.sources.speech import WHOLE_CHARS
from keepfs.sources.splitting import without_cut_secrets
from keepfs.sources.units import Fields, Turn
from keepfs.text.passages import passages

_PIECE_CHARS = 8000


def turns(key: str, speaker: str, said: str, fields: Fields) -> Iterator[Turn | Settled]:
    """One episode, or for pasted material several. What keepfs itself recalled is not stored again."""
    if not (text := without_recalled(said).strip()):
        return
    if len(text) <= WHOLE_CHARS:
        yield Turn(key=key, fields=fields | {"text": f"{speaker}: {text}"})
        return
    fields = {name: value for name, value in fields.items() if name != "id"}
    for at, piece in enumerate(without_cut_secrets(text, lambda marked: passages(marked, _PIECE_CHARS))):
        more = {"text": f"{speaker}: {piece}", "position": fields["position"] + at}
        yield piece if isinstance(piece, Settled) else Turn(key=f"{key} {at}", fields=fields | more)
