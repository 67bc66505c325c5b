"""Credentials that their place gives away: in a URL, an HTTP header or a command line."""

from binascii import a2b_base64
from collections.abc import Callable, Iterator

from keepfs.gate.secrets.scan import Span, compiled
from keepfs.gate.secrets.values import is_stand_in, is_token_like


def _is_login(encoded: str) -> bool:
    try:
        user, colon, password = a2b_base64(encoded + "==").decode().partition(":")
    except ValueError:
        return False
    return bool(colon) and (user + password).isprintable() and not is_stand_in(password or user)


def _is_literal(password: str) -> bool:
    return not is_stand_in(password)


_ARGUMENT = r"""["']?([^\s"'`]{3,256})"""
_SAME_COMMAND = r"(?:[^\n]|(?<=\\)\n){0,300}?"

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


def find_in_syntax(text: str) -> Iterator[Span]:
    lowered = text.lower()
    for kind, marker, pattern, is_secret in _PLACES:
        if marker in lowered:
            for match in compiled(pattern).finditer(text):
                if is_secret(match[1]):
                    yield kind, *match.span(1)
