"""Sizes that hold on every way in: the CLI, the SDK, imports and files edited by hand."""

from keepfs.errors import InvalidInputError

TEXT_BYTES = 512 * 1024
FRONT_MATTER_BYTES = 32 * 1024
FILE_BYTES = TEXT_BYTES + FRONT_MATTER_BYTES + 64 * 1024  # room for a checkout with CRLF line ends
CORE_BYTES = 64 * 1024
IMPORT_LINE_CHARS = 4 * 1024 * 1024  # JSON escapes can make a full-size text six times longer
QUERY_BYTES = 64 * 1024
FIELD_CHARS = 1000
PATH_CHARS = 4096
LABEL_CHARS = 200
LIST_ITEMS = 64
NESTING = 8
NAME_BYTES = 100
NOTE_NAME_CHARS = 255
POLICY_BYTES = 256 * 1024
HITS = 10_000
DEFAULT_HITS = 10
PAGE = 1000
DEFAULT_PAGE = 100
REQUEST_BYTES = IMPORT_LINE_CHARS  # of a request to the memory API
WORKSPACE_FILE_BYTES = 1024 * 1024
WORKSPACE_FILES = 200
PROMOTED = 200
MESSAGES = 2000  # in one `add`
MESSAGES_CHARS = 4_000_000
JOB_WAIT_SECONDS = 25  # in one request, which a proxy may cut off at 30
PROBLEMS = 1000  # in one report of an import


def check_size(what: str, text: str, limit: int, fix: str) -> None:
    # Counting characters first refuses a huge text without copying it.
    if len(text) > limit or len(text.encode(errors="replace")) > limit:
        raise InvalidInputError(f"{what} is over the limit of {limit // 1024} KiB. {fix}")


def echo(value: object) -> str:
    """A wrong value, for a message. One that is long enough to be a misplaced secret is not repeated."""
    text = str(value)
    return repr(text) if len(text) < 20 and sum(map(str.isdigit, text)) <= 8 else f"{text[:4] + '...'!r}"


def check_idempotency_key(key: object) -> None:
    if not (isinstance(key, str) and 0 < len(key) < 256 and key.isascii() and key.isprintable() and key == key.strip()):
        message = "An idempotency key has 1 to 255 printable ASCII characters, with no space at an end. Use a UUID."
        raise InvalidInputError(message).about("idempotency_key", called="An idempotency key")


def check_count(what: str, value: object, low: int, high: int = 10**9) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        raise InvalidInputError(f"{what} must be a whole number from {low} to {high:,}, not {value!r}.").about(what)
