"""Whether a memory's text warns of a command, or of changing a file.

Naming a command is not enough: "use `pnpm`, never `npm`" names two and warns of one. So each mention is judged by its
place in its clause. Where the language gives no sign, a constraint is taken to warn of what it names.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from keepfs.cues import shell
from keepfs.cues.grammar import CONDITIONS, EDITING, HARMS, PARTICLES, PROSE, RUNNING, TURNS, Text, Token, read
from keepfs.cues.shell import Command
from keepfs.errors import InvalidInputError
from keepfs.model import patterns
from keepfs.text.english import STOP_WORDS

_REACH = 4  # words between a negation and what it is about
_ONE_RULE_CHARS = 400  # a longer constraint names much that it is not about
_NEEDS_MORE = ("run", "compose", "exec")  # subcommands that say nothing without the next word
_PLACEHOLDER = r"<.*>|\[.*\]|\{.*\}|\$.*|\.\.\.|…|[A-Z_]+|_"
_PATH = r"[\w.*@\[\]{},-]*/[\w./*@\[\]{},-]*|[\w.*-]*\.[A-Za-z]\w*|[A-Z]\w+file|[A-Z]{6,}"


def of_command(text: str, commands: Sequence[Command], *, is_rule: bool, is_marked: bool = False) -> Command | None:
    """The first of the commands that the text warns of. `is_marked` says that a person called the text a warning."""
    parsed, is_rule = read(text), is_rule and len(text) <= _ONE_RULE_CHARS
    for at, command in enumerate(commands):
        warned, advised = 0, 0
        for clause, start, end, size in _mentions(text, command):
            tokens = parsed.clauses[clause].tokens
            if _is_warned(parsed, clause, start, end, is_rule=is_rule) or (
                is_marked and not _is_advised(parsed, clause, start)
            ):
                is_about_bare = any(token.word in ("bare", "directly") for token in tokens)
                if not (command.has_runner and is_about_bare) and not _is_excepted(tokens[end:], command):
                    warned = max(warned, size)
            elif _is_advised(parsed, clause, start):
                advised = max(advised, size)
        if warned and command.has_runner:
            outer = _mentions(text, commands[at - 1])
            advised += sum(warned + 1 for where in outer if not _is_warned(parsed, *where[:3], is_rule=False))
        # What the text offers in its place may look like it: "not `pytest`, but `pytest -x`".
        if (warned and warned >= advised) or (not advised and _is_described(text, command)):
            return command
    return None


def of_edit(text: str, file: str, *, is_rule: bool, is_about_it: bool, is_marked: bool = False) -> bool:
    """Whether the text warns of changing this file of the project. `is_about_it` if the memory is tied to the file."""
    parsed, paths = read(text), _paths(text)
    named = [(clause, at) for clause, at in paths if _covers(parsed.clauses[clause].tokens[at].text, file)]
    if not (named or is_about_it):
        return False
    is_about_it = is_about_it and not named
    if is_marked and not _is_about_running(parsed):
        return is_about_it or any(not _is_advised(parsed, *place) for place in named)
    if not parsed.is_english:
        return any(_is_warned(parsed, clause, at, at + 1, is_rule=is_rule, harms=False) for clause, at in named)
    for clause, each in enumerate(parsed.clauses):
        for verb in (at for at, token in enumerate(each.tokens) if token.word in EDITING):
            before = [token.word for token in each.tokens[max(0, verb - 3) : verb]]
            if not (_is_negated(each.tokens, verb) or {"when", "whenever", "after", "if"}.intersection(before)):
                continue
            objects = [place for place in paths if _follows(parsed, place, clause, verb)]
            rest = [token.word for token in each.tokens[verb + 1 : verb + 3]]
            is_unsaid = not rest or rest[0] in ("it", "them", "this", "these", "by") or rest[0].endswith("ly")
            if not objects and is_unsaid:  # "`gen.py` is generated. Never edit it."
                objects = [place for place in paths if place < (clause, verb)][:1]
            is_forbidden = any(token.negates for token in each.tokens[max(0, verb - 3) : verb])
            is_of_files = is_unsaid or each.tokens[verb].word.startswith(("edit", "modif", "touch", "hand"))
            if set(objects).intersection(named) or (is_about_it and not objects and is_forbidden and is_of_files):
                return True
    return False


@lru_cache(2048)
def _paths(text: str) -> list[tuple[int, int]]:
    """The places of the words that may be paths."""
    is_path = re.compile(_PATH).fullmatch
    clauses = enumerate(read(text).clauses)
    return [(clause, at) for clause, each in clauses for at, token in enumerate(each.tokens) if is_path(token.text)]


def _follows(text: Text, place: tuple[int, int], clause: int, verb: int) -> bool:
    """Whether the word at a place is an object of a verb."""
    before = _before(text, *place)
    start = next((at for at, token in enumerate(before) if token is text.clauses[clause].tokens[verb]), None)
    between = [] if start is None else [token.word for token in before[start + 1 :] if token.word]
    return start is not None and len(between) <= _REACH and TURNS.isdisjoint(between)


def _covers(mention: str, file: str) -> bool:
    mention = mention.removeprefix("./").lstrip("/")
    try:
        return bool(mention.strip("./*")) and patterns.covers([mention, f"**/{mention}"], file)
    except InvalidInputError:
        return False


def _is_about_running(text: Text) -> bool:
    """Whether the first thing that the text speaks of is running something, and not editing."""
    tokens = (token for clause in text.clauses for token in clause.tokens)
    signs = (t for t in tokens if t.word in EDITING or t.word in RUNNING or (t.is_code and " " in t.text))
    return any(token.word not in EDITING for token in [*signs][:1])


# Where a text names a command


def _mentions(text: str, command: Command) -> Iterator[tuple[int, int, int, int]]:
    """The clause, first token and end of each mention that fits the command, and how many words it has."""
    parsed, places = read(text), _places(text)
    for clause, at in (*places.get(command.program, ()), *places.get("", ())):
        tokens = parsed.clauses[clause].tokens
        if tokens[at].is_code or _is_setting(tokens[at].text):
            if sizes := [_size(named) for named in _commands_in(tokens[at].text) if _fits(named, command)]:
                yield clause, at, at + 1, max(sizes)
        elif found := _in_prose(parsed, tokens, at, command):
            yield clause, *found


@lru_cache(2048)
def _places(text: str) -> dict[str, list[tuple[int, int]]]:
    """Where the text may name each program. Under "" are the options and variables that it names by themselves."""
    places: dict[str, list[tuple[int, int]]] = {}
    for clause, each in enumerate(read(text).clauses):
        for at, token in enumerate(each.tokens):
            if token.is_code:
                programs = [named.program for named in _commands_in(token.text)]
            elif _is_setting(token.text):
                is_first = at and each.tokens[at - 1].word in (*PROSE, "pass", "set", "add")
                programs = [""] if is_first and all(map(_is_prose, each.tokens[at + 1 : at + 2])) else []
            else:
                programs = (
                    []
                    if len(token.text) < 2
                    else [token.word if token.word.isalpha() else shell.program_of(token.text)]
                )
            for program in programs:
                places.setdefault(program, []).append((clause, at))
    return places


def _is_setting(word: str) -> bool:
    """Whether it is a long option, or sets a variable."""
    return (word.startswith("--") or "=" in word) and bool(
        re.fullmatch(r"--[a-z][\w-]+(?:=\S+)?|[A-Z][A-Z\d_]+=\S+", word)
    )


@lru_cache(4096)
def _commands_in(code: str) -> list[Command]:
    """The commands in a span of code. A long option or a variable by itself is a command with no program."""
    if _is_setting(code):
        return [shell.from_words("", [code]) if code[0] == "-" else Command(program="", variables=frozenset([code]))]
    commands = [each for each in shell.parse(re.sub(r"<[^<>\s][^<>]*>", "_", code)) if not each.has_runner]
    if commands[1:] and commands[0].wraps:  # `sudo pip install` is not about every `pip install`
        return commands[:1]
    doing = [each for each in commands if not each.only_looks]
    return doing[-1:] or commands[:1]


def _in_prose(text: Text, tokens: Sequence[Token], at: int, command: Command) -> tuple[int, int, int] | None:
    """The start, end and size of a mention that has no backticks to say where it ends."""
    start = at
    while start and (re.fullmatch(r"[A-Z][A-Z\d_]+=\S+", tokens[start - 1].text)):
        start -= 1
    words: list[str] = []
    for token in tokens[at + 1 :]:
        is_had = token.text in command.operands
        if token.is_code or not token.text.isascii() or (not is_had and _is_prose(token) and token.word != "run"):
            break
        # In another language any word might be prose, once the program and its subcommand have been named.
        may_be_prose = not (is_had or _is_argument(token.text) or text.is_english)
        if may_be_prose and (token.word in PARTICLES or (words and words[-1] not in _NEEDS_MORE)):
            break
        words.append(token.text)
    variables = frozenset(token.text for token in tokens[start:at])
    named = shell.from_words(command.program, words).replace(variables=variables)
    end = at + 1 + len(words)
    if _size(named) == 1 and not text.is_english and tokens[at].text.istitle():  # the product, and not the command
        return None
    if _size(named) == 1 and text.is_english:  # many programs have the name of a verb: make, find, touch
        before = tokens[at - 1].word if at else ""
        after = tokens[end].word if end < len(tokens) else ""
        is_subject = not at and (after in HARMS or after == "is")
        is_object = (
            before in RUNNING
            or before in ("of", "than", "avoid")
            or (at > 0 and end == len(tokens) and (tokens[at - 1].negates or before == "or"))
        )
        if not (is_subject or is_object) or after in ("the", "a", "an"):
            return None
    return (start, end, _size(named)) if _fits(named, command) else None


def _is_argument(word: str) -> bool:
    return bool(re.search(r"^-|[=/.:_*]", word))


def _is_prose(token: Token) -> bool:
    return token.word in PROSE or token.negates or (token.word.endswith("ly") and token.word[-4:] != "pply")


def _size(command: Command) -> int:
    return bool(command.program) + len(command.operands) + len(command.options) + len(command.variables)


def _fits(named: Command, command: Command) -> bool:
    """Whether the command is the named one, with any other arguments and its options in any order."""
    if named.program not in ("", command.program) or not named.variables <= command.variables:
        return False
    wanted = [word for word in named.operands if not re.fullmatch(_PLACEHOLDER, word)]
    if command.only_looks and not (wanted or named.options or named.variables):  # `grep` as such harms nothing
        return False
    given = [word for word in command.operands if not word.startswith("+")]
    if wanted and wanted[0].isalpha() and wanted[0] == named.operands[0] and command.name != command.program:
        if wanted[0] != "run" and given[:1] == ["run"]:  # `npm run test` is `npm test`
            given = given[1:]
        if given[:1] != wanted[:1]:  # a subcommand comes first
            return False
    if len(given) < len(wanted) + ("_" in named.operands):  # `<file>` stands for something
        return False
    left = iter(given)
    has_operands = all(any(_is_same(word, other) for other in left) for word in wanted)
    return has_operands and all(_has_option(command, option, by_letter=bool(named.program)) for option in named.options)


def _is_same(named: str, given: str) -> bool:
    named, given = (word.replace("\\", "/").removeprefix("./").rstrip("/") or word for word in (named, given))
    return named == given or (len(named) > 1 and "*" in named and fnmatchcase(given, named))


def _has_option(command: Command, option: str, *, by_letter: bool = True) -> bool:
    """A long option of one word is taken to have its first letter for short, as `--force` has."""
    if option in command.options:
        return True
    if len(option) == 2:
        return any(other[2:].isalpha() and other[2] == option[1].lower() for other in command.options)
    return by_letter and option[2:].isalpha() and option[1:3] in command.options


def _is_described(text: str, command: Command) -> bool:
    """Whether a clause forbids the command in words that are all its own, as "never force-push to main" does."""
    if command.only_looks or not (deeds := _deeds(text)):
        return False
    doing, having = _stems(command)
    return any(words[0] in doing and having.issuperset(words) and command.program not in words for words in deeds)


@lru_cache(256)
def _stems(command: Command) -> tuple[set[str], set[str]]:
    """Those of the words that say what the command does, and those of all its words."""
    options = [option[2:] for option in command.options] + ["force"] * ("-f" in command.options)
    doing = {_stem(word) for word in (command.program, *command.operands[:2], *options)}
    parts = (part for word in command.operands if " " not in word for part in re.split("[:/]", word))
    return doing, doing | set(map(_stem, parts))


@lru_cache(2048)
def _deeds(text: str) -> list[list[str]]:
    """The stems of what each clause of an English text forbids, where that takes more than a word."""
    parsed, deeds = read(text), []
    for clause in parsed.clauses if parsed.is_english else ():
        words: list[str] = []
        start = next((at + 1 for at, token in enumerate(clause.tokens) if token.negates), len(clause.tokens))
        for token in clause.tokens[start:]:
            # What follows says where or why: "on shared branches", "to fix a hook".
            is_why = token.word in ("and", "or", "on", "in", "for") or (
                token.word == "to" and len(words) > 1 and words[-1] != "push"
            )
            if token.word in TURNS or (is_why and words[1:]):
                break
            if not (_is_prose(token) or token.word in ("branch", "straight")):
                words += map(_stem, re.split(r"(?<=\w)-", token.word) if token.word else [token.text])
        deeds += [words] if len(set(words)) > 1 else []
    return deeds


def _stem(word: str) -> str:
    return re.sub(r"(?:ing|es|s|e)$", "", word.lower())


# How a text stands to what it names


def _before(text: Text, clause: int, start: int) -> list[Token]:
    """What stands before a mention in its clause or, for an item of a list, since the clause that opened the list."""
    own = text.clauses[clause].tokens
    tokens = list(own[:start])
    following = own[start + 1].word if own[start + 1 :] else ""
    if own[start].is_code and following and (following not in STOP_WORDS or following in ("is", "does", "will")):
        return tokens  # it is the subject of a new clause
    while clause and text.clauses[clause].continues and all(token.word in ("", "or", "and") for token in tokens):
        clause -= 1
        opener = text.clauses[clause].tokens
        if not (opener[-1].is_code or any(token.negates for token in opener[-3:])):
            break  # "what cannot leak: `a`, `b`" lists no more of what was negated
        tokens = [*text.clauses[clause].tokens, *tokens]
    return tokens


def _is_negated(tokens: Sequence[Token], start: int) -> bool:
    """Whether the token at `start` is within the reach of a negation, or of a word like "before"."""
    words = 0
    for at in range(start - 1, -1, -1):
        token = tokens[at]
        if token.negates or token.word in CONDITIONS:
            is_supposed = tokens[0].word in ("if", "when") and token.negates
            is_after = token.word == "instead" and all(t.word != "of" for t in tokens[at + 1 : at + 2])
            return not (is_supposed or is_after)
        words += bool(token.word) and token.word not in ("or", "and")
        is_new_verb = token.word == "and" and at + 1 < start and tokens[at + 1].word in RUNNING
        if token.word in TURNS or is_new_verb or words > _REACH:
            break
    return False


def _is_warned(text: Text, clause: int, start: int, end: int, *, is_rule: bool, harms: bool = True) -> bool:
    before, after = _before(text, clause, start), text.clauses[clause].tokens[end:]
    if text.clauses[clause].tokens[start].is_listed_as_bad or _is_negated(before, len(before)):
        return True
    while after[1:] and after[0].word in ("and", "or") and after[1].is_code:
        after = after[2:]
    signs = (at for at, token in enumerate(after[:_REACH]) if token.negates or (harms and token.word in HARMS))
    sign = next(signs, None)
    if not text.is_english:
        has_negation = any(token.negates for each in text.clauses for token in each.tokens)
        is_last = sign is not None and not any(token.is_code for token in after[sign : sign + 2])
        return (is_last and not (before and before[-1].word in TURNS)) or (is_rule and not has_negation)
    if all(token.word in ("running", "using", "the", "a", "bare", "plain") for token in before):  # it is the subject
        if sign is not None and not any(token.is_code or token.word in TURNS for token in after[:sign]):
            return after[sign].word not in ("instead", "rather")
        return is_rule and not clause and bool(after)
    is_limited = any(token.word == "only" for token in (*before, *after[:1]))
    return is_rule and is_limited and any(token.word in ("when", "if", "after", "on", "from") for token in after[:2])


def _is_advised(text: Text, clause: int, start: int) -> bool:
    """Whether a mention is what the text offers in place of something that it forbids."""
    tokens = text.clauses[clause].tokens
    is_elsewhere = any(
        token.negates
        for at, each in enumerate(text.clauses)
        for token in (each.tokens if at != clause else tokens[start:])
    )
    is_offered = not text.is_english or any(t.word in RUNNING or t.word in EDITING for t in tokens[:start])
    return is_elsewhere and is_offered and not any(token.negates for token in tokens[:start])


def _is_excepted(after: Sequence[Token], command: Command) -> bool:
    """Whether the command has what the clause goes on to ask for, as in "never without `--locked`"."""
    turn = next((at for at, token in enumerate(after) if token.word in TURNS), len(after))
    wanted = [token.text for token in after[turn + 1 : turn + 3] if re.match(r"-|\w+=", token.text)]
    return any(
        text in command.variables
        or (text[0] == "-" and _fits(shell.from_words(command.program, text.split()), command))
        for text in wanted
    )
