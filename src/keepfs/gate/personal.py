"""Find e-mail addresses and phone numbers, which a store may allow, redact or reject."""

from collections.abc import Iterator

from keepfs.gate.secrets.scan import Finding, Span, compiled, outline, preceding, scan

# Only letters of Latin alphabets count, since Chinese text may touch an address with no space between.
_ADDRESS = (
    r"(?<![\w.%+\xc0-\u024f-])[.-]*+((?>[\w.%+\xc0-\u024f-]|(?<=\w)'(?=\w)){1,64}+"
    r"@(?:[A-Za-z0-9\xc0-\u024f-]{1,63}+\.){1,8}[A-Za-z]{2,24})(?!\w|:[\w/~]|\.\w|\()"
)
# A git remote, an image for dense screens, a package's version, a systemd unit.
_NOT_AN_ADDRESS = r"^git@|@\d+x\.|@v?\d+\.\d|\.(?:png|jpe?g|svg|webp|js|json|service|timer)$"
# What comes before the `user@host` of a URL or of ssh.
_LOGIN = r"(?:://(?:[^\s/]*:)?|\b(?:ssh|sftp|mosh) (?:-\w+ (?:\S+ )?)*)$"

_ALONE = r"(?<![\w+])(?<!\w[-./])(?:{})(?!\w|[-.:/]\d|-[0-9a-f]{{4}})"
_INTERNATIONAL = r"\+[1-9]\d{0,14}(?:[ .-]?\(\d{1,4}\) ?\d{1,8})?(?:[ .-]\d{1,11}){0,5}"
_NORTH_AMERICAN = r"(?:1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d-\d{3}-|[2-9]\d\d\.\d{3}\.)\d{4}"
_LOCAL = r"(?:\(\d{2,5}\) ?)?\d{2,13}(?:[ .-]\d{2,8}){0,4}"
_PHONE_CUE = (
    r"(?:\b(?:(?:tele|cell)?phone|tel|mobile|cell|fax|whatsapp|call(?: me)?"
    r"|(?:call|text|reach|ring) (?:\w+ ){0,2}(?:at|on)"
    r"|(?:my|his|her|their) number|t[eé]l[eé](?:fono|phone)|telefon)(?![a-z])|电话|手机|電話)"
    r"(?:[\W_]|number|no|is|号码?){0,12}$"
)
# A date, an IP address, a decimal, a range of years.
_NOT_A_PHONE = r"\d{4}([-.])\d\d\1\d\d(?: \d\d)?|\d\d([-.])\d\d\2\d{4}|\d{1,3}(?:\.\d{1,3}){3}|\+?\d+\.\d+|\d{4}-20\d\d"


def find_personal(text: str) -> list[Finding]:
    """The e-mail addresses and phone numbers in `text`, in order and not overlapping."""
    return scan(text, _find_addresses, _find_phones)


def _find_addresses(text: str) -> Iterator[Span]:
    if "@" not in text:
        return
    for match in compiled(_ADDRESS).finditer(text):
        is_login = compiled(_LOGIN).search(preceding(text, match.start(), 80))
        if not is_login and not compiled(_NOT_AN_ADDRESS).search(match[1]):
            yield "e-mail address", *match.span(1)


def _find_phones(text: str) -> Iterator[Span]:
    if b"0" * 7 not in outline(text):
        return
    for pattern, fewest_digits in ((_INTERNATIONAL, 9), (_NORTH_AMERICAN, 10), (_LOCAL, 7)):
        for match in compiled(_ALONE.format(pattern)).finditer(text):
            digits = sum(map(str.isdigit, match[0]))
            if digits < fewest_digits or compiled(_NOT_A_PHONE).fullmatch(match[0]):
                continue
            # Without a country code or the North American layout, a number needs a cue word before it.
            if pattern != _LOCAL or compiled(_PHONE_CUE).search(preceding(text, match.start(), 40).lower()):
                yield "phone number", *match.span()
