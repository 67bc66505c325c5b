"""A token count that errs on the high side, with no tokenizer to load."""

import re

_PIECE = re.compile(rb"[A-Z]?[a-z]{1,3}|[^ ]| (?![A-Za-z])")


def count_tokens(text: str) -> int:
    """Estimate from above how many tokens a BPE tokenizer makes of `text`."""
    pieces = _PIECE.findall(text.encode("utf-8", "surrogatepass"))
    return max(len(pieces), (len(text) + 3) // 4)
