"""Which part of a prompt is the person's own word, and not pasted, quoted or put there by a host.

It goes by form. Prose that was pasted with no mark around it cannot be told from typing, so what saves a text with no
model to judge it (`plain.py`) asks for more.
"""

from __future__ import annotations

import re

GAP = "\ufffc"
"""Stands where something that is not the person's word was taken out."""

_HEAD_CHARS, _TAIL_CHARS = 3000, 1000
_MOST_CHARS = 200_000

# Code blocks, and tags: hosts wrap their additions in those, and pasted HTML is no more the person's word.
_ENCLOSED = re.compile(
    r"(?s)(`{3,}|~{3,}).*?(?:\1|\Z)|\"\"\".*?(?:\"\"\"|\Z)|<!--.*?(?:-->|\Z)"
    r"|<(?!user_query>)([A-Za-z][\w-]*)(?: [^<>\n]{0,500})?>(?:(?!<\2[ >]).){0,4000}?</\2>"
    r"|(?m:^)<(?!user_query>)([A-Za-z][\w-]*)(?: [^<>\n]{0,500})?>.*?(?:</\3>|\Z)"
    r"|</?user_query>|\[(?:Pasted|Image)[^\]\n]{0,60}\]"
)
_CLOSING = re.compile(r"</([A-Za-z]+[_-][\w-]+)>")
# A few words in quotation marks are a name or a term. More are somebody's speech.
_QUOTED = re.compile(r"\"[^\"]{1,1000}\"|“[^”]{1,1000}”|«[^»]{1,1000}»|`[^`\n]{1,1000}`|(?<!\w)'[^'\n]{1,300}'(?!\w)")
_TERM_WORDS = 4
# A host speaks to the model in the person's place: to resume, to brief a subagent or a reviewer, or to run a skill.
_HOST_MADE = re.compile(
    r"This session is being continued|Caveat: |\[Request interrupted|Stop hook feedback|Base directory for this skill"
    r"|You are (?:an?|the) |# AGENTS\.md instructions|The following is the \w+ agent|System: |Your task is to "
)
# A host reports that a background job has ended, and tells the model outside the tag what to do about it.
_NOTIFIES = re.compile(r"\s*<\w+[_-]notification>")
# Codex's editors put their context first, and end it with this line. Gemini puts the files that were named last.
_END_OF_PREAMBLE = re.compile(r"(?m)^## My request(?: for \w+)?:")
_ATTACHED = "--- Content from referenced files ---"
_SHELL_PROMPT = re.compile(r"\s*(?:[$%❯➜λ⏺⎿●] |PS [A-Z]:|(?:\(\S{1,40}\) )?[\w.-]{1,40}@[\w.-]{1,60}[: ].{0,80}[$%#] )")
_NOT_PROSE = re.compile(
    r"\s*(?:>|\||#|//|/\*|\* @|[+-]{3}|@@|\+\S|at \S+ ?\(|File \"|Traceback|\[[\w:. -]+\]|\d[\d:.T/-]{4,}"
    r"|[\w.]*(?:Error|Exception|Warning)\b.{0,20}:|(?i:error|warn|warning|fatal|hint|help|info|debug)\b ?[:\[]"
    r"|[A-Z]{4,5} {2}|npm [A-Za-z]+!? |\S+:\d+|remote:|[^\w\s\"'`@(“«¿¡*•.\ufffc-])|(?: {4}|\t)(?![-*\d])"
)
_CODE_END = re.compile(r"(?:[{}\[(;]|\),?|\",)\s*$")
_SYMBOLS = re.compile(r"[=(){}\[\]<>|\\;$]")
# "The README says:" and "here is his mail:" hand the word to someone else.
_HANDS_OVER = re.compile(
    r"(?i)\b(?:says?|said|wrote|writes|reads|replied|prints?|printed|shows?|got|getting|here(?:'s| is| are)|following"
    r"|below|pasted?|output|message|e?mail|comment|log|error|issue|ticket|text|summari[sz]e|translate|proofread"
    r"|rewrite|review|explain)\b[^.:!?\n]{0,60}:(?=\s)"
)


def own_words(prompt: str) -> str:
    """The prompt with `GAP` in place of all that the person did not say themselves. Of a long one, its two ends."""
    if len(prompt) > _MOST_CHARS:  # a cut might lose the mark that opens what was pasted
        prompt = prompt[:_HEAD_CHARS].rpartition("\n")[0] + f"\n{GAP}"
    text = without_attachments(prompt.replace("\r\n", "\n").replace("’", "'").lstrip("\ufeff"))
    if _NOTIFIES.match(text):
        return ""
    text = _ENCLOSED.sub(GAP, text).strip()
    if closing := _CLOSING.search(text):  # what it encloses was too long for the pattern
        start, end = max(text.find(f"<{closing[1]}"), 0), text.rfind(closing[0]) + len(closing[0])
        text = f"{text[: min(start, closing.start())]}{GAP}{text[end:]}"
    if _HOST_MADE.match(text.lstrip(f"{GAP} \n")):
        return ""
    if len(text) > _HEAD_CHARS + _TAIL_CHARS:
        handed_over = _HANDS_OVER.search(text[:_HEAD_CHARS])
        tail = "" if handed_over else text[-_TAIL_CHARS:].partition("\n\n")[2]
        text = f"{text[:_HEAD_CHARS]}{GAP}\n\n{tail}"
    text = _QUOTED.sub(lambda quote: GAP if _is_speech(quote[0]) else quote[0], text)
    return "\n".join(_own_lines(text.split("\n"))).strip()


def without_attachments(message: str) -> str:
    """A message without the editor's context and the files that a host has put around it."""
    message = message.partition(_ATTACHED)[0]
    return _END_OF_PREAMBLE.split(message)[-1] if message.lstrip().startswith("#") else message


def sentences(own: str) -> list[str]:
    """The sentences of what `own_words` gave. People seldom punctuate a prompt, so a line's end ends one too."""
    parts = re.split(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!etc\.)\s+|\s*\n\s*|(?<=[。！？])", own)
    return [part.strip() for part in parts if any(map(str.isalpha, part))]


def _is_speech(quote: str) -> bool:
    """A command in backticks belongs to the sentence around it, however long it is."""
    if quote[0] == "`":
        return bool(re.search(r"(?i)\bremember\b", quote)) and len(quote.split()) > _TERM_WORDS
    return len(quote.split()) > _TERM_WORDS


def _own_lines(lines: list[str]) -> list[str]:
    kept: list[str] = []
    is_output = is_log = False
    for at, line in enumerate(lines):
        # A command's output goes on to a blank line, and so does a log, unless the prompt's last line follows it.
        is_output = bool(line.strip()) and (is_output or bool(_SHELL_PROMPT.match(line)))
        is_log = bool(line.strip()) and ((is_log and at + 1 < len(lines)) or _is_code_or_log(line))
        if is_output or is_log:
            is_log = is_log and not line.startswith((">", "#"))  # a quote has its mark on each line
            kept.append(GAP)
            continue
        handed_over = _HANDS_OVER.search(f"{line}\n")
        rest = "\n".join([line[handed_over.end() :], *lines[at + 1 :]]).lstrip() if handed_over else ""
        if handed_over and rest and not rest.startswith((GAP, ">")):  # nothing marks where it ends
            return [*kept, f"{line[: handed_over.end()]} {GAP}"]
        kept.append(line)
    return kept


def _is_code_or_log(line: str) -> bool:
    if _NOT_PROSE.match(line):
        return True
    bare = re.sub(r"`[^`]*`|\([^()]* [^()]*\)", "", line)
    return bool(_CODE_END.search(bare)) or len(_SYMBOLS.findall(bare)) * 12 > len(bare)
