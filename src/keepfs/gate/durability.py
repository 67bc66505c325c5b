"""Tell chatter, which is only of use right now, from text that is worth remembering.

Dropping a fact is far worse than keeping chatter, so nothing here searches for a telltale phrase. A text is
transient only if each of its clauses is, from first word to last, a known form of chatter. Whatever is left
over (a finding, a date, a reason, another language) makes the whole text durable.
"""

from functools import cache

from keepfs.text.words import read_word_lists

_IN_PROGRESS = "it reports work in progress"
_NEXT_STEP = "it announces the next step"
_MOMENTARY = "it reports a momentary status"
_PLEASANTRY = "it is only a greeting or an acknowledgement"

# Chatter is short. The limits also bound the time spent on any input.
_MAX_CHARACTERS = 240
_MAX_CLAUSE_WORDS = 16

_LISTS = read_word_lists(__file__, "durability.txt")


def _phrases(name: str) -> frozenset[str]:
    return frozenset(map(str.strip, _LISTS[name].split(",")))


_PLEASANTRIES = _phrases("pleasantries")
_STATUSES = _phrases("statuses")

# Verbs that as often describe a job or a habit (use, build, write, work, move) are left out on purpose.
_ACTIONS = _phrases("actions")
_ACTIVITIES = _phrases("activities")
_PASTIMES = _phrases("pastimes")
_WORK_THINGS = _phrases("work things")
_COMMANDS = _phrases("commands")
_SOURCE_SUFFIXES = (".py", ".js", ".ts", ".tsx", ".go", ".rs", ".md", ".json", ".toml", ".yaml", ".yml")
_PRONOUNS = _phrases("pronouns")
_DETERMINERS = _phrases("determiners")

_PARTICULARS = _DETERMINERS | _phrases("particulars")

_LEAD_INS = _phrases("lead ins")
_INTENTIONS = _phrases("intentions")
_OFFERS = _phrases("offers")
_NEEDS = _phrases("needs")
# With one of these, "let me review ..." asks for something lasting, or gives a reason that may be a fact.
_LASTING = _phrases("lasting")
_MOST_OFFERED_WORDS = 7
_SPEAKERS = _phrases("speakers")
_ADVERBS = _phrases("adverbs")
_RIGHT_NOW = _phrases("right now")
_AT_THIS_MOMENT = _RIGHT_NOW - {"now", "again"}
_TRAILERS = _RIGHT_NOW | _phrases("trailers")
_JOBS = _phrases("jobs")
_UNDER_WAY = _phrases("under way")

_ELLIPSIS = "…"
_CLAUSE_ENDS = (". ", "! ", "? ", ", ", "; ", ": ", " - ", "—", "–")

_Words = list[str]


def why_transient(text: str) -> str | None:
    """Say why `text` is only of use right now, or return None if it may be worth keeping."""
    if len(text) > _MAX_CHARACTERS:
        return None
    reason = None
    for clause in _clauses(text):
        clause_reason = _judge_clause(clause)
        if clause_reason is None:
            return None
        if reason in (None, _PLEASANTRY):
            reason = clause_reason
    return reason


def _clauses(text: str) -> list[str]:
    text = text.lower().replace("’", "'").replace("`", "").replace("...", _ELLIPSIS)
    text = text.replace("\n", " \n").replace(_ELLIPSIS, _ELLIPSIS + "\n") + " "
    for clause_end in _CLAUSE_ENDS:
        text = text.replace(clause_end, "\n")
    clauses = (line.strip(" \t\r.!?") for line in text.split("\n"))
    # In "First, let me check", the comma has made a clause of the first word. It says nothing by itself.
    return [clause for clause in clauses if clause not in ("", "first", "next", "now")]


def _judge_clause(clause: str) -> str | None:
    """Say which form of chatter the clause is, or return None if it is none."""
    words = clause.removesuffix(_ELLIPSIS).split()
    if not 0 < len(words) <= _MAX_CLAUSE_WORDS:
        return None
    if _is_pleasantry(words):
        return _PLEASANTRY
    core = _without_leading(_LEAD_INS, words)
    if _is_one_of(_STATUSES, words) or _is_one_of(_STATUSES, core) or _is_job_status(words):
        return _MOMENTARY
    if _is_next_step(core) or _is_next_step(words):
        return _NEXT_STEP
    if _is_narration(core, is_live=clause.endswith(_ELLIPSIS) or words[0] in ("still", "now", "currently")):
        return _IN_PROGRESS
    return None


def _is_pleasantry(words: _Words) -> bool:
    return _is_one_of(_PLEASANTRIES, words) or not _without_leading(_PLEASANTRIES, words)


def _is_job_status(words: _Words) -> bool:
    """Match "the build is still running", but not "the server is running", which may be how things stand."""
    core = _without_trailing(_AT_THIS_MOMENT if _JOBS.isdisjoint(words) else _RIGHT_NOW, words)
    for position, word in enumerate(core):
        if word in ("is", "are"):
            state = _without_leading(_ADVERBS, core[position + 1 :])
            is_live = core != words or "still" in core or "currently" in core
            return is_live and _is_one_of(_UNDER_WAY, state) and _is_work_thing(core[:position])
    return False


def _is_next_step(words: _Words) -> bool:
    """Match "let me check the logs"."""
    step = _after(_INTENTIONS, words) or _after(_NEEDS, words)
    if step is None:
        return False
    target = _after(_ACTIVITIES if "by" in words[:4] else _ACTIONS, _without_leading(_ADVERBS, step))
    if target is None:
        return False
    target = _without_trailing(_TRAILERS, target)
    if not target or _is_work_thing(target):
        return True
    # "Let me" is about this moment unless a bare noun makes it a request: "let me review releases".
    is_particular = target[0] in _PARTICULARS
    is_offer = _after(_OFFERS, words) is not None and len(target) <= _MOST_OFFERED_WORDS
    return is_offer and is_particular and _LASTING.isdisjoint(target)


def _is_narration(words: _Words, *, is_live: bool) -> bool:
    """Match "I am rerunning the tests" and "checking the logs now".

    `is_live` means that the clause has a sign of the present, such as "still" or "…".
    """
    after_speaker = _after(_SPEAKERS, words)
    rest = _after(_ACTIVITIES, _without_leading(_ADVERBS, after_speaker or words))
    if rest is None:
        return False
    target = _without_trailing(_TRAILERS, rest)
    if not target:
        # "I'm running again" and "Reading" may be about a hobby.
        has_cue = target != rest or after_speaker is not None
        return is_live or (has_cue and _PASTIMES.isdisjoint(words))
    if after_speaker is None and not is_live and target == rest and not _is_one_of(_PRONOUNS, target):
        # Without "I am" or "now", the activity may be the subject of a fact: "running the formatter changes files".
        return len(target) <= 2 and target[0] in _DETERMINERS and _is_work_thing(target)
    return _is_work_thing(target)


def _is_work_thing(words: _Words) -> bool:
    """Match "it", "npm install", "setup.py" and "the failing tests"."""
    if _is_one_of(_PRONOUNS, words) or _is_one_of(_COMMANDS, words):
        return True
    name = _after(_DETERMINERS, words)
    if name is None:
        return len(words) == 1 and _is_work_noun(words[0])
    # The word right after the determiner may be unknown, as "failing" is, since it cannot be a verb there.
    return 1 <= len(name) <= 3 and all(map(_is_work_noun, name[1:] or name))


def _is_work_noun(word: str) -> bool:
    # Node.js and Next.js are products, not files.
    return word in _WORK_THINGS or (word.endswith(_SOURCE_SUFFIXES) and ("/" in word or word[-3:] != ".js"))


def _is_one_of(phrases: frozenset[str], words: _Words) -> bool:
    return " ".join(words) in phrases


@cache
def _words_of(phrases: frozenset[str]) -> frozenset[str]:
    return frozenset(" ".join(phrases).split())


def _after(phrases: frozenset[str], words: _Words) -> _Words | None:
    """Return what follows the longest of `phrases` that `words` start with, if there is one."""
    if not words or words[0] not in _words_of(phrases):
        return None
    for length in range(min(len(words), 4), 0, -1):
        if _is_one_of(phrases, words[:length]):
            return words[length:]
    return None


def _without_leading(phrases: frozenset[str], words: _Words) -> _Words:
    while (rest := _after(phrases, words)) is not None:
        words = rest
    return words


def _without_trailing(phrases: frozenset[str], words: _Words) -> _Words:
    if not words or words[-1] not in _words_of(phrases):
        return words
    for length in range(min(len(words), 3), 0, -1):
        if _is_one_of(phrases, words[-length:]):
            return _without_trailing(phrases, words[:-length])
    return words
