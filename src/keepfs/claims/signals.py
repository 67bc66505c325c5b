"""What the words of two texts say about whether the later one corrects the earlier. `rivalry` weighs it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from math import log1p

from keepfs.claims import lexicon, verdict
from keepfs.claims.clauses import Clause, Token, read_claim
from keepfs.claims.verdict import Signals
from keepfs.text.english import STOP_WORDS
from keepfs.text.terms import Analyzer
from keepfs.text.tokens import count_tokens
from keepfs.text.words import chunks, is_unspaced

_CODE = re.compile(r"`[^`]+`|\S*\w[/_.]\w\S*")
_AUXILIARIES = (lexicon.COPULAS | lexicon.MODALS | {"has", "have"}) - {"s"}
_PURPOSES = {"for", "as", "in", "to"}


class Reading:
    """A text, read once for all its comparisons."""

    def __init__(self, text: str, analyzer: Analyzer) -> None:
        self.text = text
        self.claim = read_claim(text, analyzer)
        self.words = [word for chunk in chunks(text) for word in _words(chunk)]
        """Every word in order. In a script without spaces, every character."""
        self.terms = set(analyzer.terms(" ".join(word for word in chunks(text) if word.lower() not in STOP_WORDS)))
        self.tokens = [token for clause in self.claim.clauses for token in clause.tokens]
        self.topic = (self.claim.terms | self.claim.rejected) - lexicon.LIGHT
        self.grammar = frozenset(word for clause in self.claim.clauses for word in clause.grammar)
        self.denied = self.claim.rejected.union(*(clause.terms for clause in self.claim.clauses if clause.negated))
        self.is_ascii = text.isascii()
        self.subject = _subject(self.claim.clauses[0])
        self.code = set(_CODE.findall(text))
        self.prose = set(chunks(_CODE.sub(" ", text).casefold()))
        self.rare = {word for word in self.words if word.isascii() and len(word) > 1 and count_tokens(f" {word}") > 1}
        """Words that are not everyday English, as the names of tools are not."""
        self.letters = {word[at : at + 4] for word in self.words if word not in STOP_WORDS for at in _starts(word)}

    def lacking_in(self, other: Reading) -> list[Token]:
        """Its words that carry meaning, and that the other text does not have in any form."""
        starts = {term[:5] for term in other.topic if term.isalpha()}
        own = (token for token in self.tokens if token.weight != "light" and token.term not in other.topic)
        return [token for token in own if token.named or token.kind or token.term[:5] not in starts]


def signals(old: Reading, new: Reading) -> Signals:
    """The evidence on a pair. Each value is about 0 to 1."""
    return _form(old, new) | _content(old, new) | _change(old, new) | _alignment(old, new)


def cues(old: Reading, new: Reading) -> set[str]:
    """The words that only one of the texts has, or both, each marked so. The weights know those that told."""
    before, after = set(old.words), set(new.words)
    marked = (("-", before - after), ("+", after - before), ("=", before & after))
    return {mark + word for mark, words in marked for word in words if word.isalpha()}


def _subject(clause: Clause) -> list[Token]:
    """What a clause is about: the words before its verb or, in an order such as "use X for Y", those after "for"."""
    tokens = list(clause.tokens)
    at = next((i for i, token in enumerate(tokens) if token.verb or token.lead & _AUXILIARIES), 2)
    before = [token for token in tokens[:at] if token.weight != "light"]
    purpose = next((i for i, token in enumerate(tokens) if token.lead & _PURPOSES), len(tokens))
    return [t for t in (before if any(not t.weight for t in before) else tokens[purpose:]) if t.weight != "light"]


def _starts(word: str) -> range:
    return range(max(1, len(word) - 3))


def _words(chunk: str) -> Iterable[str]:
    return chunk.casefold() if is_unspaced(chunk[0]) or is_unspaced(chunk[-1]) else [chunk.casefold()]


def _form(old: Reading, new: Reading) -> Signals:
    """Where the texts differ, in any language. A correction changes one place, and a look-alike its subject too."""
    edits = SequenceMatcher(None, old.words, new.words, autojunk=False).get_opcodes()
    changed = [(old.words[i:j], new.words[k:m]) for how, i, j, k, m in edits if how == "replace"]
    same = [j - i for how, i, j, _, _ in edits if how == "equal"]
    size = max(1, min(len(old.words), len(new.words)))
    opening, closing = (sum(j - i for how, i, j, _, _ in end if how == "equal") for end in (edits[:1], edits[-1:]))
    shared = len(old.terms & new.terms)
    return {
        "same order": sum(same) / size,
        "longest run": max(same, default=0) / size,
        "same opening": opening / size,
        "same closing": closing / size,
        "one place": len(changed) == 1,
        "several places": len(changed) > 1,
        "only inserts": not changed and all(how != "delete" for how, *_ in edits),
        "only deletes": not changed and all(how != "insert" for how, *_ in edits),
        "only figures change": bool(changed) and all(_has_digit(a) and _has_digit(b) for a, b in changed),
        "figure and word change": len({_has_digit(a) and _has_digit(b) for a, b in changed}) == 2,
        "old covered": shared / max(1, len(old.terms)),
        "new covered": shared / max(1, len(new.terms)),
        "shared terms": _count(shared),
        "old letters covered": len(old.letters & new.letters) / max(1, len(old.letters)),
        "new letters covered": len(old.letters & new.letters) / max(1, len(new.letters)),
        "only code changes": old.code != new.code and old.prose == new.prose,
        "shared rare word": bool(old.rare & new.rare),
        "rare for rare": bool(old.rare - new.rare and new.rare - old.rare),
        "only rare words go": set(old.words) - set(new.words) - STOP_WORDS <= old.rare,
        "only rare words come": set(new.words) - set(old.words) - STOP_WORDS <= new.rare,
        "old length": _count(len(old.words)),
        "new length": _count(len(new.words)),
        "grows": log1p(len(new.words)) - log1p(len(old.words)),
        "not English": not (old.is_ascii and new.is_ascii and (old.grammar or new.grammar)),
    }


def _content(old: Reading, new: Reading) -> Signals:
    """What each text has that the other lacks: values, or words that make it about something else."""
    found: Signals = {}
    own = {"old": old.lacking_in(new), "new": new.lacking_in(old)}
    for name, side, other in (("old", old, new), ("new", new, old)):
        tokens = own[name]
        plain = [token for token in tokens if not (token.named or token.kind or token.term in lexicon.RIVALS)]
        main = [token for token in side.tokens if token.weight != "light"]
        own_subject = [token for token in side.subject if token in tokens]
        following = dict(zip(side.tokens, side.tokens[1:], strict=False))
        qualifies = (t for t in tokens if (n := following.get(t)) and not (n.lead or t.kind) and n.term in other.topic)
        found |= {
            f"{name} topic covered": len(side.topic & other.topic) / max(1, len(side.topic)),
            f"{name} subject kept": bool(side.subject) and not own_subject,
            f"{name} subject lost": bool(side.subject) and len(own_subject) == len(side.subject),
            f"{name} subject narrowed": 0 < len(own_subject) < len(side.subject),
            f"{name} own words": _count(len(plain)),
            f"{name} has no own word": all(token.weight or token.verb for token in plain),
            f"{name} has nothing of its own": not tokens,
            f"{name} own name": any(token.named for token in tokens),
            f"{name} own figure": any(token.kind for token in tokens),
            f"{name} own scope": any(token.term in lexicon.SCOPES for token in tokens),
            f"{name} own verb": any(token.verb for token in tokens),
            f"{name} own qualifier": any(qualifies),
            f"{name} own condition": any(token.lead & lexicon.CONDITIONS for token in tokens),
            f"{name} own start": bool(main) and main[0] in tokens,
            f"{name} own end": bool(main) and main[-1] in tokens,
            f"{name} clauses": len(side.claim.clauses) > 1,
        }
    kinds = [{token.kind for token in tokens if token.kind} for tokens in own.values()]
    groups = [{n for token in tokens for n in lexicon.RIVALS.get(token.term, ())} for tokens in own.values()]
    shared = [token for token in old.tokens if token.term in new.topic]
    return found | {
        "same subject": bool(old.subject) and {t.term for t in old.subject} == {t.term for t in new.subject},
        "other subject": all(set(side.subject) & set(own[name]) for name, side in (("old", old), ("new", new))),
        "other label": all("label" in found for found in kinds),
        "other figure at the start": all(
            any(_has_digit([word]) and word not in other.words for word in side.words[: min(3, len(side.words) - 2)])
            for side, other in ((old, new), (new, old))
        ),
        "same kind of figure": bool(kinds[0] & kinds[1]),
        "other kind of figure": all(kinds) and not kinds[0] & kinds[1],
        "same kind of thing": bool(groups[0] & groups[1]),
        "other kind of thing": all(groups) and not groups[0] & groups[1],
        "shared name": any(token.named or token.term in lexicon.RIVALS for token in shared),
        "shared figure": any(token.kind for token in shared),
        "shared topic": _count(sum(not token.weight for token in shared)),
        "no shared topic": all(token.weight for token in shared),
        "shared attribute": any(token.term in lexicon.ATTRIBUTES for token in shared),
        "shared verb of many": any(token.term in lexicon.MANY_VALUED for token in shared),
    }


def _change(old: Reading, new: Reading) -> Signals:
    """Whether the new text announces a change, and whether it is of what the old one says."""
    named = old.topic - lexicon.MINOR
    said = set(new.words) - set(old.words)
    return {
        "says now": bool(new.grammar & lexicon.UPDATES),
        # "Is upgraded each spring" tells of a habit, and of no change.
        "says changed": any(c.terms & lexicon.CHANGES and not c.grammar & {"is", "are"} for c in new.claim.clauses),
        "says also": bool(new.grammar & lexicon.ADDITIONS),
        "says was": bool(said & lexicon.PAST) or any(clause.past for clause in new.claim.clauses),
        "old tells an event": any(clause.past for clause in old.claim.clauses),
        "old says changed": bool(old.claim.terms & lexicon.CHANGES or old.grammar & lexicon.UPDATES),
        "new denies": bool(new.denied),
        "old denies": bool(old.denied),
        "rejects the old": bool(new.claim.rejected & named - old.denied),
        "denies the old": bool(new.denied & named - old.denied),
        "affirms the denied": bool(old.denied & new.topic - new.denied - lexicon.MINOR),
        "both deny": bool(old.denied & new.denied),
    }


def _alignment(old: Reading, new: Reading) -> Signals:
    """What lining the two claims up gives. That is seldom wrong, and says nothing about most real corrections."""
    if not (proposal := verdict.propose(old.claim, new.claim)):
        return {}
    proposed, evidence = proposal
    score = verdict.score(proposed, evidence)
    return {f"may be a {proposed}": 1, f"is a {proposed}": score > 0, f"{proposed} score": max(-1, min(1, score / 4))}


def _has_digit(words: list[str]) -> bool:
    return any(map(str.isdigit, "".join(words)))


def _count(number: int) -> float:
    return log1p(number) / 2
