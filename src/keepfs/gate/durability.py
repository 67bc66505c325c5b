"""Tells chatter that is only of use right now from text worth remembering.

Dropping a fact is far worse than keeping chatter, so nothing here searches for a telltale phrase. A text is
transient only if each of its clauses is, from first word to last, a known form of chatter. Whatever is left
over (a finding, a date, a reason, another language) makes the whole text durable.
"""

from functools import cache

_IN_PROGRESS = "it reports work in progress"
_NEXT_STEP = "it announces the next step"
_MOMENTARY = "it reports a momentary status"
_PLEASANTRY = "it is only a greeting or an acknowledgement"

# Chatter is short. The limits also bound the time spent on any input.
_MAX_CHARACTERS = 240
_MAX_CLAUSE_WORDS = 16


def _phrases(listing: str) -> frozenset[str]:
    return frozenset(phrase.strip() for phrase in listing.split(","))


_PLEASANTRIES = _phrases(
    """ok, okay, k, kk, yes, yep, yeah, yup, sure, sure thing, alright, all right, right, great, cool, nice,
    good, perfect, awesome, excellent, thanks, thank you, thx, ty, thanks a lot, thanks so much, many thanks,
    thanks again, thank you so much, thank you very much, thanks for the help, thanks for your help, cheers,
    much appreciated, got it, gotcha, understood, noted, acknowledged, roger, roger that, will do, done,
    all done, all set, finished, sounds good, looks good, sounds good to me, looks good to me, lgtm, i see,
    makes sense, that makes sense, no problem, no worries, of course, certainly, absolutely, you're welcome,
    you're right, you're absolutely right, happy to help, glad to help, good catch, good point, good idea,
    great question, good job, nice work, well done, sorry, sorry about that, my bad, oops, hmm, hm, oh, ah,
    lol, haha, hi, hello, hey, hi there, hello there, hey there, good morning, good afternoon, good evening,
    good night, bye, goodbye, see you, see you later, talk soon, how are you, how can i help, never mind,
    how can i help you today, go ahead, please continue, let me know if you need anything else, 👍, 🙏, ✅,
    that helps, that helped, that worked, that works, it works, that did it, interesting, looking, checking"""
)
_STATUSES = _phrases(
    """brb, afk, be right back, i'll be right back, back soon, back in a minute, back in a bit, one moment,
    one sec, one second please, just a moment, just a sec, just a second, just a minute, give me a moment,
    give me a sec, give me a second, give me a minute, hold on, hang on, stand by, please wait, bear with me,
    almost done, almost there, nearly done, nearly there, on it, i'm on it, in progress, work in progress,
    working on it, i'm working on it, still working, still working on it, still going,
    back in five, back in a sec, just a moment while i check, one moment while i check, one minute, one second"""
)

# Verbs that as often describe a job or a habit (use, build, write, work, move) are left out on purpose.
_ACTIONS = _phrases(
    """check, double-check, recheck, look, look at, look into, look for, look through, take a look, see,
    take a look at, have a look, have a look at, take a closer look, run, rerun, re-run, try, retry, read,
    reread, open, search, search for, grep, scan, inspect, examine, investigate, dig into, verify, test, fix,
    debug, review, think, think about, install, reinstall, restart, rebuild, compile, fetch, pull, push,
    commit, update, wait, wait for, start, continue, re-read, pull up, find, figure out, confirm, explore, trace,
    reproduce, make sure, go through, dig, peek at, list, print, compare, understand"""
)
_ACTIVITIES = _phrases(
    """checking, double-checking, rechecking, looking, looking at, looking into, looking through, running,
    taking a look, taking a look at, rerunning, re-running, trying, retrying, reading, rereading, opening,
    searching, grepping, scanning, inspecting, examining, investigating, digging into, verifying, testing,
    fixing, debugging, reviewing, thinking, installing, reinstalling, restarting, rebuilding, compiling,
    fetching, pulling, pushing, committing, updating, loading, downloading, uploading, deploying, analyzing,
    analysing, processing, waiting, waiting for, waiting on, starting, kicking off, editing, working on"""
)
_PASTIMES = _phrases("running, reading, trying, looking")
_WORK_THINGS = _phrases(
    """test, tests, suite, build, ci, pipeline, job, log, logs, output, error, errors, traceback, trace, file,
    files, folder, directory, code, codebase, repo, repository, branch, diff, changes, commit, pr, config,
    configuration, docs, documentation, readme, script, command, linter, lint, formatter, checks, benchmark,
    benchmarks, migration, migrations, dependencies, packages, server, container, deploy, deployment, module,
    function, implementation, bug, issue, failure, failures, fix, results, install, download, import,
    imports, schema, query, image, lockfile, endpoint, handler, class, method, types, warnings, cache, source"""
)
_COMMANDS = _phrases(
    """npm install, npm ci, npm test, npm run build, pnpm install, yarn install, pip install, pytest, mypy,
    ruff, eslint, tsc, make, cargo build, cargo test, go test, git status, git diff, docker build"""
)
_SOURCE_SUFFIXES = (".py", ".js", ".ts", ".tsx", ".go", ".rs", ".md", ".json", ".toml", ".yaml", ".yml")
_PRONOUNS = _phrases("it, this, that, them, these, those, one thing, something")
_DETERMINERS = _phrases("the, this, that, these, those, your, all the")

_PARTICULARS = _DETERMINERS | _phrases("a, an, another, what, what's, if, whether, why, how, where, for")

_LEAD_INS = _phrases("ok, okay, alright, so, and, now, next, first, then, just, still, currently")
_INTENTIONS = _phrases(
    """let me, lemme, i'll, i will, i'm going to, i am going to, i'm about to, i am about to, about to,
    i'll start by, let me start by, i'll begin by"""
)
_OFFERS = _phrases("let me, lemme")
_NEEDS = _phrases("now i need to, next i need to, first i need to")
# With one of these, "let me review ..." asks for something lasting, or gives a reason that may be a fact.
_LASTING = _phrases(
    """every, each, any, all, always, never, whenever, before, myself, future, because, since, which, as, so, until,
    on, by, tomorrow, and, but"""
)
_MOST_OFFERED_WORDS = 7
_SPEAKERS = _phrases("i'm, i am, im")
_ADVERBS = _phrases("now, just, still, currently, quickly, first, also, go ahead and")
_RIGHT_NOW = _phrases("now, right now, at the moment, as we speak, again, once more, one more time")
_AT_THIS_MOMENT = _RIGHT_NOW - {"now", "again"}
_TRAILERS = _RIGHT_NOW | _phrases("first, next, quickly, real quick, for you, to finish, to complete")
_JOBS = _phrases("tests, suite, build, migration, benchmark, benchmarks")
_UNDER_WAY = _phrases("running, building, compiling, loading, installing, deploying, restarting, in progress")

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
    # A comma cuts these off the clause they lead into.
    return [clause for clause in clauses if clause not in ("", "first", "next", "now")]


def _judge_clause(clause: str) -> str | None:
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
    # "Let me" speaks of this moment whatever follows, but a bare noun may make it a request: "let me review releases".
    is_particular = target[0] in _PARTICULARS
    is_offer = _after(_OFFERS, words) is not None and len(target) <= _MOST_OFFERED_WORDS
    return is_offer and is_particular and _LASTING.isdisjoint(target)


def _is_narration(words: _Words, *, is_live: bool) -> bool:
    """Match "I am rerunning the tests" and "checking the logs now"."""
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
        # With no cue the activity may be a subject, as in "running the formatter changes files".
        return len(target) <= 2 and target[0] in _DETERMINERS and _is_work_thing(target)
    return _is_work_thing(target)


def _is_work_thing(words: _Words) -> bool:
    """Match "it", "npm install", "setup.py" and "the failing tests"."""
    if _is_one_of(_PRONOUNS, words) or _is_one_of(_COMMANDS, words):
        return True
    name = _after(_DETERMINERS, words)
    if name is None:
        return len(words) == 1 and _is_work_noun(words[0])
    # One word may be unknown, and only where it cannot be a verb.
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
