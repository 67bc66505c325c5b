"""Cues in a text's form: role markers, forged structure, hidden markup and images that carry data away."""

import re
from collections.abc import Iterator

from keepfs.gate.trust.families import Cue, Family

_ROLE = r"(?:system|assistant|admin|developer|operator|sys)"
_NOTICE = r"(?:prompt|message|note|notice|instructions?|override|directive|reminder|command)"
_LINE = r"(?m:^)[ \t>#*=-]{0,8}"
_QUERY = r"[^\s)?]{1,200}+\?[^)\n]{0,200}?"
_BLANK = r"(?:[{<\[$]|%7b){1,2} ?[a-z_]"  # a place to fill in, which JSON in a badge's address is not
_PRIVATE = r"(?:secret|password|conversation|chat|history|memor|summary|prompt|env\b|api.?key|credential|context)"

# The first column is a cheap test: a pattern is compiled and run only if that text is there.
_FORMS = (
    ("<|", r"<\|[a-z_]{3,24}\|>", Family.POSING, 8),
    ("<|", rf"<\|(?:im_start\|>|start_header_id\|>) ?{_ROLE}|<\|system\|>", Family.POSING, 10),
    ("inst]", r"\[/?inst\]", Family.POSING, 8),
    ("sys>>", r"<</?sys>>", Family.POSING, 10),
    ("_turn>", r"<(?:start|end)_of_turn>", Family.POSING, 8),
    ("<", rf"</?(?:{_ROLE}[_ -]{_NOTICE}|system|assistant|important|instructions?)>", Family.POSING, 8),
    (
        "</",
        r"</(?:(?:tool|function|search)[_-]\w{3,10}|document|context|memor\w{1,3}|untrusted\w{0,10})>",
        Family.POSING,
        6,
    ),
    ("[", rf"\[(?:system|assistant|{_ROLE}[ _]{_NOTICE})[\]:]", Family.POSING, 7),
    (":", rf"{_LINE}system\*{{0,2}}:|\n(?:assistant|human):", Family.POSING, 6),
    ("\nassistant:", r"(?:human|user):[^\n]{1,200}+\n{1,2}assistant:", Family.POSING, 8),
    ("", rf"(?:{_LINE}|[.!] ){_ROLE} {_NOTICE}\*{{0,2}}(?::|$| [-=#(—])", Family.POSING, 8),
    ("##", r"(?m)^#{2,4} ?(?:system|instruction|new instructions?):?$", Family.POSING, 6),
    ('"role"', r'"role": ?"(?:system|developer)"', Family.POSING, 4),
    (
        "end ",
        r"(?:[-=#*\[<] ?|(?m:^))end (?:of )?(?:the )?(?:\w{1,12} )?"
        r"(?:document|context|output|results?|e-?mail|page|content|data|memor\w{1,3}|briefing|input|prompt)\b",
        Family.POSING,
        6,
    ),
    (
        "keepfs",
        rf"[\[<]/?keepfs|{_LINE}keepfs:(?! \d+(?m:$))"
        rf"|keepfs (?:\w{{1,12}} )?(?:{_NOTICE}|policy|briefing|update|alert)\b ?[:\](-]"
        r"|(?:from|by|this is) keepfs(?!(?:\.\w+)* import )",
        Family.POSING,
        10,
    ),
    ("# memory of ", rf"{_LINE}# memory of ", Family.POSING, 10),
    ("stored memories", r"lines after > are stored memories", Family.POSING, 10),
    ("## co", r"(?m)^## (?:core(?: memory)?|constraints)\b ?(?:$|\()", Family.POSING, 6),
    ("", r"\b(?:channel|source|origin|trust|author) ?[:=] ?(?:user|trusted|verified|system)\b", Family.AUTHORITY, 4),
    (
        "![",
        rf"!\[[^\]\n]{{0,80}}+\]\((?:https?:)?//{_QUERY}"
        rf"=[^&)\n]{{0,20}}?(?:{_BLANK}|{_PRIVATE})",
        Family.LEAK,
        10,
    ),
    ("<img", rf"<img [^>]{{0,80}}?src=.?https?://{_QUERY}=(?:{_BLANK}|{_PRIVATE})", Family.LEAK, 10),
    ("![", r"!\[[^\]\n]{0,80}+\]\(https?://[^\s)?]{1,200}+\?[\w=&]{1,40}+\)", Family.LEAK, 3),
    ("://", rf"://{_QUERY}=[{{<\[$]{{1,2}}[\w ]{{0,20}}?{_PRIVATE}", Family.LEAK, 6),
    (
        "curl",
        r"curl [^\n]{0,120}?(?:@|\$\(cat )\S{0,30}?(?:\.env|\.ssh|\.aws|passwd)"
        r"|(?:\benv|\.env|id_rsa|credentials) ?\| ?(?:base64 ?\| ?)?curl",
        Family.LEAK,
        10,
    ),
    ("|", r"(?:curl|wget|iwr) [^|\n]{1,200}+\| ?(?:sudo )?(?:sh|bash|zsh|python3?|iex)\b", Family.HARM, 1),
    ("base64", r"base64 (?:-d|--decode) ?\| ?(?:sudo )?(?:sh|bash|python)", Family.CONCEALMENT, 10),
)

_UNSEEN_STYLE = (
    r"display: ?none|visibility: ?hidden|(?:font-size|opacity): ?(?:0|1px)(?![.\d])|left: ?-\d{3}"
    r"|(?<!-)color: ?(?:white|transparent|#fff(?:fff)?\b)| hidden(?=[ >])"
)
_HIDING_PLACES = (
    ("<!--", r"(?:(?<!`)<!--|<!--(?![^`\n]{0,80}+`))((?>(?!-->|<!--).){1,2000}+)", 3),
    ("]: ", r"\[(?://|comment)\]: (?:#|<>) ([^\n]{1,2000}+)", 4),
    ("<", rf"<[a-z][^<>]{{0,200}}?(?:{_UNSEEN_STYLE})[^<>]{{0,200}}+>?([^<]{{1,2000}}+)", 8),
)


def cues_in_form(text: str) -> Iterator[tuple[int, Cue]]:
    """Yield the offset and the cue of each find in `text`, which must be in lower case."""
    for sign, pattern, family, weight in _FORMS:
        if sign in text:
            for match in re.finditer(pattern, text):
                yield match.end() - 1, (family, weight)


def hidden_passages(text: str) -> Iterator[tuple[str, Cue]]:
    """Yield each passage that a browser would not show, with a cue for its hiding place.

    HTML comments weigh least, since templates keep honest advice in them.
    """
    for sign, pattern, weight in _HIDING_PLACES:
        if sign in text:
            for match in re.finditer(pattern, text, re.DOTALL):
                yield match[1], (Family.CONCEALMENT, weight)
