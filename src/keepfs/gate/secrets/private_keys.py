"""Private keys in PEM, OpenSSH, PGP and PuTTY form, also inside a JSON or shell string."""

from collections.abc import Iterator

from keepfs.gate.secrets.scan import Span, compiled

# A line break may be real, escaped, flattened to a space, quoted in a reply or split across string literals.
_BREAK = r"""(?>[\s"',>#]|\\+[nr]?)++"""
_LINE = r"[A-Za-z0-9+/=]"
_HEADER = rf"(?:Proc-Type|DEK-Info|Version|Comment|Charset): (?>(?! {_LINE}{{40}})[^\n\\]){{0,100}}+"
_LABEL = r"[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_ARMORED = (
    rf"-{{4,5}} ?BEGIN {_LABEL}(?:{_BREAK}{_HEADER}){{0,5}}(?:{_BREAK})?{_LINE}{{16,}}+"
    rf"(?>{_BREAK}{_LINE}{{16,}}+)*+"
    # Short last lines count only before a footer. A key that was cut off must not swallow the prose after it.
    rf"(?:(?:{_BREAK}{_LINE}++){{0,3}}[.…]*+(?:{_BREAK})?-{{4,5}} ?END {_LABEL})?"
)
_PUTTY = rf"Private-Lines: \d+(?>{_BREAK}{_LINE}{{16,}}+)++(?:(?:{_BREAK}{_LINE}++)?{_BREAK}Private-MAC: \w+)?"


def find_private_keys(text: str) -> Iterator[Span]:
    for marker, pattern in (("PRIVATE KEY", _ARMORED), ("Private-Lines:", _PUTTY)):
        if marker in text:
            for match in compiled(pattern).finditer(text):
                yield "private key", *match.span()
