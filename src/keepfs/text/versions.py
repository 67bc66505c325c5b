"""Recognise a block of a document again, after the document has changed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise, product

from keepfs.model.names import derived_id

COMPARED_CHARS = 1200
AN_EDIT = 0.45
"""Two blocks that are this alike are taken for versions of one."""
_MOST_COMPARISONS = 250_000
_HEADINGS = re.compile(r"\A(?:#{1,6} .*\n+)+(?=\s*\S)")
_BULLET = r"[ \t]*(?:[-*+]|\d+[.)])[ \t]+"
_BETWEEN_BLOCKS = re.compile(rf"(?<=\n\n)(?=[^\n])|(?<=\n)(?={_BULLET}|#{{1,6}} )")
_SENTENCE = re.compile(r"(?s).+?(?:[.!?](?=\s|\Z)|[。！？]|\Z)\s*")
_STOP = re.compile(r"[.!?。！？]\s*\Z")
_FEWEST_LETTERS = 8  # anything shorter may be a label, on which the text after it depends


def body_of(text: str) -> str:
    """A block without the headings above it."""
    return _HEADINGS.sub("", text)


def digest_of_body(text: str, space: str = "") -> str:
    """It stays the same if the block's headings are renamed, or its lines are wrapped anew."""
    return derived_id(ascii([space, *re.sub(f"(?m)^{_BULLET}", "", body_of(text)).split()]))


def statements_by_digest(text: str, space: str) -> dict[str, str]:
    """The sentences and list items of a block that are long enough to be its own, and no stock phrase."""
    blocks = (re.sub(f"^{_BULLET}", "", block) for block in _BETWEEN_BLOCKS.split(body_of(text)))
    found = {_letters(sentence): sentence for block in blocks for sentence in _SENTENCE.findall(block)}
    return {
        derived_id(ascii([space, "statement", letters])): sentence
        for letters, sentence in found.items()
        if len(letters.encode()) >= 2 * _FEWEST_LETTERS
    }


def edits(new: Sequence[str], old: Sequence[str], least: float) -> dict[int, int]:
    """For each new text that seems to be an edit of an old one, the index of that. A pair is at least `least` alike."""
    if len(new) * len(old) > _MOST_COMPARISONS:
        same = {body_of(text): at for at, text in enumerate(old)}
        return {at: same.pop(body) for at, body in enumerate(map(body_of, new)) if body in same}
    ours, theirs = [*map(_pairs_of_letters, new)], [*map(_pairs_of_letters, old)]
    alike = {
        (at, of): 2 * len(ours[at] & theirs[of]) / (len(ours[at]) + len(theirs[of]) or 1)
        for at, of in product(range(len(new)), range(len(old)))
    }
    paired: dict[int, int] = {}
    taken: set[int] = set()
    for at, of in sorted((pair for pair in alike if alike[pair] >= least), key=alike.__getitem__, reverse=True):
        if at not in paired and of not in taken:
            paired[at] = of
            taken.add(of)
    return paired


def without_statements(text: str, statements: Sequence[str]) -> str | None:
    """A block without what these say, each of which may start with headings of its own. None if nothing else is left.

    Only a whole sentence or list item is taken out, and never one that introduces other lines.
    """
    said, body = [*map(_letters, statements)], body_of(text)
    whole = _letters(body)
    if whole and any(each.endswith(whole) or (len(whole) > 3 * _FEWEST_LETTERS and whole in each) for each in said):
        return None
    blocks = _BETWEEN_BLOCKS.split(body)
    kept = "".join(_without(block, after, said) for block, after in zip(blocks, [*blocks[1:], ""], strict=True))
    return text[: len(text) - len(body)] + kept if _letters(kept) else None


def _without(block: str, after: str, said: list[str]) -> str:
    """A paragraph or a list item without each run of its sentences that ends one of `said`."""
    bullet = found[0] if (found := re.match(_BULLET, block)) else ""
    sentences = _SENTENCE.findall(block[len(bullet) :])
    if bullet or block.lstrip().startswith("```"):
        leads_on = _indent(after) > _indent(block)
    else:
        leads_on = bool(re.match(rf"{_BULLET}|\s*(?:```|\|)", after)) or not _STOP.search(block)
    end = len(sentences) - (leads_on or block.rstrip("*_ \n").endswith((":", "：")))
    while end > 0:
        start = end
        while start and any(each.endswith(_letters("".join(sentences[start - 1 : end]))) for each in said):
            start -= 1
        if len(_letters(run := "".join(sentences[start:end]))) >= _FEWEST_LETTERS:
            sentences[start:end] = ["[…]" + run[len(run.rstrip()) :]]
        end = min(start, end - 1)
    return bullet + "".join(sentences)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", re.sub(f"(?m)^{_BULLET}", "", text).casefold())


def _pairs_of_letters(text: str) -> set[tuple[str, str]]:
    """Unlike words, these need no spaces, and so serve in every script."""
    letters = _letters(body_of(text)[:COMPARED_CHARS])
    return set(pairwise(letters))
