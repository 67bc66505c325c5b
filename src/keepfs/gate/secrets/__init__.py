"""Find credentials, card numbers and national ids in a text.

A false alarm refuses a harmless memory, so every rule needs a known format, a checksum or a name beside the value.
Every write runs this, often in a fresh process. So a pattern is compiled only once a plain substring test says that
it could match, and none can take more than linear time.
"""

from keepfs.gate.secrets.keys import find_private_keys, find_vendor_tokens
from keepfs.gate.secrets.numbers import find_numbers
from keepfs.gate.secrets.passwords import find_in_syntax, find_passwords
from keepfs.gate.secrets.scan import Finding, Span, occurrences, scan

__all__ = ["Finding", "find_secrets", "redacted", "watch_for", "withheld"]

_SHORTEST_OWN = 12
_own: set[str] = set()


def find_secrets(text: str) -> list[Finding]:
    """The secrets in `text`, in order and not overlapping."""
    return scan(text, find_private_keys, find_vendor_tokens, find_in_syntax, find_passwords, find_numbers, _find_own)


def redacted(text: str) -> str:
    """The text with each secret replaced by its kind, as in `[password]`."""
    return _replaced(text, find_secrets(text), "[{}]")


def withheld(text: str) -> tuple[str, str | None]:
    """A document or message with a mark for each secret, as in `[password withheld]`, and a notice if it had any.

    Call this before the text is cut or hashed: the gate would miss half a secret, and a hash gives a weak one away.
    """
    if not (found := find_secrets(text)):
        return text, None
    kinds = ", ".join(dict.fromkeys(finding.kind for finding in found))
    what = "A secret was" if len(found) == 1 else f"{len(found)} secrets were"
    return _replaced(text, found, "[{} withheld]"), f"{what} withheld ({kinds}), and the text around it kept."


def _replaced(text: str, found: list[Finding], mark: str) -> str:
    pieces = []
    end = 0
    for finding in found:
        pieces += [text[end : finding.start], mark.format(finding.kind)]
        end = finding.end
    return "".join([*pieces, text[end:]])


def watch_for(secret: str) -> None:
    """Treat a credential that this process holds as a secret from now on, whether or not it has a known format."""
    if len(secret) >= _SHORTEST_OWN:
        _own.add(secret)


def _find_own(text: str) -> list[Span]:
    return [("key in use", at, at + len(secret)) for secret in _own for at in occurrences(secret, text)]
