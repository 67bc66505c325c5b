"""Find passwords and tokens that have no format of their own, by the name or the syntax around them."""

import re
from binascii import a2b_base64
from collections.abc import Callable, Iterator

from keepfs.gate.secrets.scan import Span, compiled, occurrences, preceding
from keepfs.gate.secrets.values import (
    is_filler,
    is_password_like,
    is_prose,
    is_sample,
    is_stand_in,
    is_token_like,
)

_ARGUMENT = r"""["']?([^\s"'`]{3,256})"""
_SAME_COMMAND = r"(?:[^\n]|(?<=\\)\n){0,300}?"

# The part of a name that marks it as a secret's, and the kind of that secret.
_STEMS = (
    ("pass", "password"),
    ("pw", "password"),
    ("secret", "secret"),
    ("token", "access token"),
    ("key", "API key"),
)
_FOREIGN_STEMS = tuple((stem, "password") for stem in ("contraseña", "пароль", "密码", "パスワード", "비밀번호"))
_KEY_QUALIFIERS = (
    "access", "account", "admin", "anthropic", "api", "app", "auth", "client", "encryption", "license",
    "master", "openai", "private", "role", "secret", "service", "signing", "subscription",
)  # fmt: skip
_PASS_QUALIFIERS = (
    "admin", "auth", "db", "default", "ftp", "mail", "mongo", "mysql", "pg", "postgres", "redis",
    "require", "root", "smtp", "ssh", "user", "wifi", "mot de",
)  # fmt: skip
_PUBLIC_TOKENS = ("page", "next", "continuation", "cursor", "idempotency", "sync", "cancel", "publickey")

# What may follow a stem in a name. It is kept short, since `password_min_length` is not a password.
_NAME_END = r"(?:word|wort|wd|phrase|code|d|e)?(?:_?\d|_(?:prod|production|staging|dev|live|base))?(?![a-z0-9_])"
# Between a name and its value: an assignment, words such as "is" or "was set to", or only a space or a tag.
_LINK = (
    r"""[\\"'`*\]]{0,3} {0,24}(?:: ?(?:str|string) ?(?==))?"""
    r"""(?P<assign>:=|=>|=(?!=)|:(?!:))(?:\*\* )?[ \t]{0,24}"""
    r"|(?: (?:for|of|to|on)(?: [^\s,;]{1,40}){1,4}?)?"
    r"(?P<state>(?: (?:is|was|has been))? (?:set|reset|changed) to"
    r"| (?:is|was|ist|es|est|to)(?: now| still)?):? {1,4}"
    r"|(?P<other> ?[是为は] ?:? ?|>(?=[^<\s]{1,256}</)| {1,4})"
)
_VALUE = (
    r"""[bru]?\\?(?P<quote>["'`])(?P<quoted>[^\n]{0,256}?)\\?(?P=quote)|[“‘](?P<curly>[^\n”’]{1,256})[”’]"""
    r"""|["'`]?(?P<bare>[!#-&(-_a-~\xc0-\xff]{1,4096})"""
)
# Where an unquoted value ends in a connection string, a query, an argument list or markup.
_NEXT_FIELD = r"[;&,][A-Za-z_ ]{1,24}(?:=|$)|</|\\n"
_MEMBER = r"(?:(?:\??\.|->|::)[A-Za-z_]\w*)"
_LOCAL_HOST = r"(?:@|[^\n]{0,80}?://)(?:127\.0\.0\.1|0\.0\.0\.0|\[::1\]|host\.docker\.internal|[\w-]+)(?![\w@-]|\.\w)"
# A call or subscript, an attribute, a bracket, or a form's numbered variable.
_CODE = rf"[A-Za-z_$][\w$]*{_MEMBER}*[(\[<]|[A-Za-z_$]+{_MEMBER}+!?$|[(\[{{]|(?:[a-z]+_)*password[12]$"


def find_passwords(text: str) -> Iterator[Span]:
    """Find values that a name gives away: `DB_PASSWORD=x`, `"api_key": "x"`, `--token x`, or "my password is x"."""
    lowered = text.lower()
    if "passw" in lowered or "passphrase" in lowered or "passcode" in lowered:
        from keepfs.gate.secrets.sentences import find_in_sentences

        yield from find_in_sentences(text)
    for stem, kind in _STEMS if text.isascii() else _STEMS + _FOREIGN_STEMS:
        if stem not in lowered:
            continue
        judged = 0
        for position in occurrences(stem, lowered):
            if position < judged or not _is_secret_name(stem, lowered, position):
                continue
            name = compiled(_NAME_END).match(lowered, position + len(stem))
            link = compiled(_LINK).match(lowered, name.end()) if name else None
            value = compiled(_VALUE).match(text, link.end()) if link else None
            if link and value:
                start, end = _value_span(value)
                if end > start and _is_secret(kind, text[start:end], position, link, value):
                    yield _exact_kind(kind, lowered, position), start, end
                # Each character is judged about once, however many names a long value holds.
                judged = end - 64


def find_in_syntax(text: str) -> Iterator[Span]:
    """Find credentials that their place gives away: in a URL, an HTTP header or a command line."""
    lowered = text.lower()
    for kind, marker, pattern, is_secret in _PLACES:
        if marker in lowered:
            for match in compiled(pattern).finditer(text):
                if is_secret(match[1]) and not _is_local_default(match):
                    yield kind, *match.span(1)


def _is_local_default(match: re.Match[str]) -> bool:
    """Whether this is a login such as `minioadmin:minioadmin`, on this machine or a service of a compose file."""
    text = match.string
    user = compiled(r"([\w.-]+):$").search(preceding(text, match.start(1), 64))
    return bool(user and user[1] == match[1] and compiled(_LOCAL_HOST).match(text, match.end(1)))


def _is_login(encoded: str) -> bool:
    """Whether this is `user:password` in base64, with a password that is no placeholder."""
    try:
        user, colon, password = a2b_base64(encoded + "==").decode().partition(":")
    except ValueError:
        return False
    return bool(colon) and (user + password).isprintable() and not is_stand_in(password or user)


def _is_literal(password: str) -> bool:
    return not is_stand_in(password)


# Kind, a substring that every match has in lower case, a pattern whose group is the value, and a test of it.
_PLACES: tuple[tuple[str, str, str, Callable[[str], bool]], ...] = (
    # The password runs to the last @ before the host, since people do not escape the ones inside it.
    (
        "password in a URL",
        "://",
        r"""://[^\s:/"'`\[]{0,128}+:(?!\d{1,5}[/?#,"'`)])([^\s/"`]{1,256})@[\w\[${<]""",
        _is_literal,
    ),
    ("bearer token", "bearer ", r"(?i)bearer +([\w.~+/|-]{7,}[\w~+/-]=*)", is_token_like),
    (
        "access token",
        "authorization",
        r"(?i)authorization\W{1,5}(?:token |bot |apikey )?([\w.+/-]{16,}=*)",
        is_token_like,
    ),
    ("Basic credentials", "basic ", r"(?i)basic +([a-z0-9+/]{8,}=*)", _is_login),
    (
        "password",
        "curl ",
        rf"""curl(?= ){_SAME_COMMAND} (?:-u ?|--user[ =])["']?[^\s:]{{0,128}}:{_ARGUMENT}""",
        _is_literal,
    ),
    ("password", "mysql", rf"mysql(?:dump|admin)?(?= ){_SAME_COMMAND} -p(?!\d+:){_ARGUMENT}", _is_literal),
    ("password", "sshpass ", rf"sshpass -p ?{_ARGUMENT}", _is_literal),
    ("password", "docker login ", rf"docker login(?= ){_SAME_COMMAND} -p {_ARGUMENT}", _is_literal),
    ("password", "redis-cli ", rf"redis-cli(?= ){_SAME_COMMAND} -a {_ARGUMENT}", _is_literal),
    ("password", "identified by ", r"(?i)identified by '([^'\n]{3,256})'", _is_literal),
)


def _is_secret_name(stem: str, lowered: str, position: int) -> bool:
    """Whether the stem at `position` is part of a secret's name, as in `api_key` and not in `sort_key`."""
    before = preceding(lowered, position, 24)
    if before.endswith("$") and not compiled(r"\w* ?=").match(lowered, position):  # it uses a variable
        return False
    if stem == "key":
        return before.rstrip("_- ").endswith(_KEY_QUALIFIERS)
    if stem == "token":
        return not before.rstrip("_- ").endswith(_PUBLIC_TOKENS)
    if stem in ("pass", "pw") and not lowered.startswith(("passw", "passphrase", "passcode", "pwd"), position):
        # The bare word is everyday English, as in `first_pass` and "tests pass".
        assigned = stem == "pw" or lowered.startswith(("=", '":'), position + len(stem))
        qualified = before.rstrip("_ ").endswith(_PASS_QUALIFIERS)
        return qualified or (assigned and not before[-1:].isalpha())
    return True


def _exact_kind(kind: str, lowered: str, position: int) -> str:
    before = preceding(lowered, position, 20)
    return "AWS secret key" if kind == "API key" and "aws" in before and "secret" in before else kind


def _value_span(value: re.Match[str]) -> tuple[int, int]:
    """The start and end of a value, without its quotes, bold marks or the punctuation after it."""
    if value["bare"] is None:
        return value.span("curly" if value["curly"] else "quoted")
    start = value.start("bare")
    bare = compiled(_NEXT_FIELD).split(value["bare"], maxsplit=1)[0]
    if bare.startswith("**") and bare.rstrip(".,").endswith("**"):
        start, bare = start + 2, bare.rstrip(".,")[2:-2]
    if not bare.endswith("..."):
        bare = bare.rstrip(".,;:?)]}\\")
    return start, start + len(bare)


def _is_secret(kind: str, candidate: str, position: int, link: re.Match[str], value: re.Match[str]) -> bool:
    """Whether `candidate`, the value after the name at `position`, looks like a real secret of this kind."""
    quoted = value["bare"] is None
    if link["other"] == " " and _is_apart(candidate, position, link):
        return False
    if kind != "password":
        plausible = is_token_like(candidate) and (len(candidate) >= 20 or not link["other"])
    elif quoted:
        plausible = _is_quoted_password(candidate, link, value)
    else:
        plausible = is_password_like(candidate) or _is_setting(candidate, position, link, value)
        if link["other"] == " " and not _is_option(position, link):
            # With only a space between them, "password Q3-rollout" is as likely as "password hunter2".
            plausible = plausible and candidate[0].isalpha() and not is_filler(candidate)
    return plausible and not is_stand_in(candidate) and (quoted or not compiled(_CODE).match(candidate))


def _is_apart(candidate: str, position: int, link: re.Match[str]) -> bool:
    """Whether a word only happens to follow a name: it ends a link's text, or the name was itself a value."""
    return (
        "](" in candidate or "://" in candidate or bool(compiled(r"=\w*$").search(preceding(link.string, position, 24)))
    )


def _is_quoted_password(candidate: str, link: re.Match[str], value: re.Match[str]) -> bool:
    # In `input("Password: ") + "x"` the first quote closes a string, and what follows is code.
    if len(candidate) < 4 or candidate[0] in " ),;+" or candidate[-1] == " " or is_prose(candidate):
        return False
    if link["other"] or (value["quote"] == "`" and link["state"]):
        return is_password_like(candidate)
    return not (link["assign"] and candidate.endswith("123") and is_sample(candidate[:-3]))


def _is_option(position: int, link: re.Match[str]) -> bool:
    """Whether the name at `position` is an option of a command, such as `--db-password`."""
    return compiled(r"--(?:[a-z]+-)*$").search(preceding(link.string, position, 24)) is not None


def _is_setting(candidate: str, position: int, link: re.Match[str], value: re.Match[str]) -> bool:
    """Whether a plain word stands where neither a variable nor the rest of a sentence could."""
    if len(candidate) < 4 or "_" in candidate or is_prose(candidate):
        return False
    text = value.string
    if link[0] == "=":
        before = preceding(text, position, 1)
        is_long_word = len(candidate) >= 8 and candidate.islower() and candidate.isalpha()
        # In a call, `password=given` passes a variable.
        is_in_call = value["bare"].endswith((",", ")")) or "(" in preceding(text, position, 80)
        is_in_prose = is_long_word and before in ("", " ", "\n") and not is_in_call
        return text[position : link.start()].isupper() or before == ";" or is_in_prose or _is_option(position, link)
    ends_line = text[value.end() : value.end() + 1] in ("", "\n", "\r") and value["bare"] == candidate
    if not candidate.islower() or candidate.endswith(("ed", "ing", "ly", "ble", "tion")):
        return False
    if link["assign"] == ":":
        return ends_line and compiled(r"(?:^|\n)[ -]*\w*$").search(preceding(text, position, 40)) is not None
    return link[0] == " " and _is_option(position, link) and (ends_line or text.startswith(" -", value.end()))
