"""Tell a real secret from what usually stands in its place: a reference, a placeholder, a word."""

from keepfs.gate.secrets.scan import compiled

_WORD = r"(?:[A-Z]?[a-z]{1,15}|[A-Z]{1,15})\d{0,4}|\d{1,4}[a-z]{0,2}|"
# A variable, a template field, an option, a path, an address in a vault, or the hash of a password.
_REFERENCE = (
    r"\$[{(]|\$(?:[A-Z_][A-Z0-9_]*|[a-z_][A-Za-z_]*|\d|env:\w+)$|#?\{|<.*>|<[A-Za-z_-]+$|\[.*\]|\[[A-Za-z]+:?$"
    r"|%[s(]|%\w+%$|[:@!&*][A-Za-z_]+$|--?[a-z-]+$|\w+://|(?:arn|vault|env|file):|[A-Z]:\\"
    r"|(?:~|\.\.?)?(?:/[a-z_.][\w.-]*)+$|[a-z_.-]+(?:/[a-z_.-][a-z0-9_.-]*)+$|[A-Z]+\d?(?:_[A-Z]+\d?)+$"
    r"|\$(?:2[aby]|argon2\w*|\d)\$|(?:pbkdf2|scrypt)[:_]"
)
_MASKS = ("...", "…", "***", "xxxx", "••", "redacted", "example", "placeholder", "changeme", "${", "{{")
_SAMPLE_WORDS = (
    "a access actual admin and api app auth bar be change client correct csrf current database db default "
    "demo dev dummy enter fake foo goes guest here in incorrect insert invalid it jwt key me mock my new old pass "
    "passphrase passwd password please postgres pw pwd real replace root sample secret secure some strong "
    "test the this to token user valid value very with wrong your"
)
_PROSE = (
    "a all an and any are at automatic be blank bool boolean bytes can cannot empty enter false for forgot "
    "from has hash hidden input in is mandatory must nil no none not null number object of on optional or "
    "argument flag option options parameter requires "
    "password passwords plain plaintext please prompt required reset same see should str string strong text "
    "the to todo true type undefined unique unknown unset varchar weak with yes you your"
)
_PROSE_WORDS = frozenset(_PROSE.split())
_SAMPLE_VOCABULARY = frozenset(_SAMPLE_WORDS.split())
# Technical words that have digits in them.
_JARGON = (
    r"(?:argon2(?:id|i|d)?|bcrypt|scrypt|pbkdf2|(?:sha|md|aes|rsa|hs|rs|es|ed|base|utf|oauth|tls|[a-z]?int|v)"
    r"-?\d+|1password|auth0|[23]fa|e2e|k8s|s3|ec2)(?:[-/_.'][a-z0-9]+)*"
    r"|[<>=~]*\d+(?:[-.:/]\d+)*(?:\+|%|[-+]?(?:char|digit|bit|byte|day|hour|min|word)[a-z-]*|[dhms])"
    r"|[<>=~]*\d+(?:[-.:/]\d+)+|[a-z]+-\d{1,3}"
)


def is_filler(value: str) -> bool:
    """Whether this is `xxxxxxxx`, `0000-0000` or words such as `your-key-here` where randomness belongs."""
    if "xxxxxxxx" in value.lower() or not value.strip("xX0-_./="):
        return True
    pieces = compiled(r"[-_./ ]").split(value)
    return len(pieces) > 1 and all(map(compiled(_WORD).fullmatch, pieces))


def is_stand_in(value: str) -> bool:
    """Whether this points to a secret, masks it, is its hash, or is a tutorial's `mysecretpassword`."""
    lowered = value.lower()
    return (
        len(set(lowered)) < 2
        or any(mask in lowered for mask in _MASKS)
        or compiled(r"(?:your|my)[-_ ][a-z_ -]+$").match(lowered) is not None
        or is_sample(lowered)
        or compiled(_REFERENCE).match(value) is not None
    )


def is_sample(value: str) -> bool:
    """Whether this is spelled wholly with the words that sample code makes its dummy values of."""
    letters = value.replace("_", "").replace("-", "").replace(" ", "")
    if len(letters) > 48 or not letters.isalpha():
        return False
    breaks = [0]  # the offsets up to which the letters split into such words
    for end in range(1, len(letters) + 1):
        if any(letters[start:end] in _SAMPLE_VOCABULARY for start in breaks):
            breaks.append(end)
    return breaks[-1] == len(letters)


def is_prose(value: str) -> bool:
    """Whether this is a label, a message or a type, such as `Too short` or `string`."""
    words = value.lower().split()
    if len(words) > 1 and (value[0].isupper() or not value.isascii()) and not any(map(str.isdigit, value)):
        return True
    return any(word.strip(".,:?") in _PROSE_WORDS for word in words) or is_jargon(value)


def is_jargon(value: str) -> bool:
    """Whether this is a technical word with digits: `argon2id`, `RS256-signed`, `12-character`."""
    return compiled(_JARGON).fullmatch(value.lower()) is not None


def is_password_like(value: str) -> bool:
    """Whether this could not be a word of a sentence, because of its digits, signs or length."""
    if len(value) < 5 or is_jargon(value):
        return False
    if value.isalpha():
        return len(value) >= 20 and (value.islower() or is_token_like(value))
    return any(character in "0123456789!@#$%^&*" for character in value.rstrip("!*"))


def is_token_like(value: str) -> bool:
    """Whether this looks randomly generated."""
    if len(value) < 8 or not compiled(r"[\w+/=.~!@#$%^&*|:-]+").fullmatch(value) or is_filler(value):
        return False
    if compiled(r"0x[0-9a-fA-F]{40}").fullmatch(value) or is_jargon(value):  # the first is an Ethereum address
        return False
    humps = compiled(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+").findall(value)
    numbers = sum(hump.isdigit() for hump in humps)
    if numbers:
        return numbers < len(humps) and (numbers > 1 or len(value) >= 12 or not value[-1].isdigit())
    return len(value) >= 16 and len(value) / max(len(humps), 1) < 3.5
