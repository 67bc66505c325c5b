"""Find card numbers, IBANs and national ids. If one number in ten passes the checksum, a cue word is needed too."""

import re
from collections.abc import Iterator
from importlib import import_module

from keepfs.gate.secrets.scan import Span, compiled, outline, preceding

# A number stands alone: it is not a fraction, nor a piece of a UUID, a path or a longer id.
_ALONE = r"(?<![\w+])(?<!\w[-/])(?<!\d\.)(?:{})(?!\w|[-.]\d|-[0-9a-f]{{4}})"

_CARD = r"[2-6]\d{3}(?:\d{8,15}|([ -])(?:\d{4}\1\d{4}\1\d{4}(?:\1\d{3})?|\d{6}\1\d{4,5}|\d{3,5}(?:\1\d{1,5}){1,3}))"
# For each length of a card number, the digits that it may start with. Beside a word for a card, any length will do.
_ISSUERS = {
    14: r"3(?:0[0-5]|[689])",
    15: r"3[47]",
    16: r"4|5[1-5]|2(?:22[1-9]|2[3-9]|[3-6]|7[01]|720|20[0-4])|35(?:2[89]|[3-8])|6(?:011|2|4[4-9]|5)",
    19: r"4|6(?:011|2|5)",
}
_CARD_CUE = r"card|visa|amex|\bcc\b|\bpan\b|maestro|unionpay|卡|karte|carte|tarjeta"
# A label right before a number, which says that it is something else: "my order number is", "ticket #", "user_id=".
_ID_LABEL = (
    r"(?:\bid|_id|order|seed|snowflake|timestamp|trace|tracking|invoice|serial|imei|ticket|\bcase|booking|reference"
    r"|confirmation|reservation|receipt|transaction|shipment|parcel|barcode|\bean|\bgtin|\bsku)s?"
    r"(?P<noun>[ _-]?(?:number|no\b|nr\b|num\b|id\b|ref\b|code\b|#))?(?:'s|\W{1,2}(?:is|was))?\W{0,4}$"
)

_IBAN = r"(?i)\b[A-Z]{2}\d\d(?:[A-Z0-9]{11,30}|(?:[ -][A-Z0-9]{4}){2,7}(?:[ -][A-Z0-9]{1,3})?)\b"

_NINE = b"0" * 9
_ELEVEN = b"0" * 11
_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_SSN = r"(?!000|666|9)\d{{3}}{0}(?!00)\d\d{0}(?!0000)\d{{4}}"
_NINO = r"(?!BG|GB|KN|NK|NT|TN|ZZ)[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] ?\d\d ?\d\d ?\d\d ?[A-D]"
_NIR = r"[12] ?\d\d ?[01]\d ?(?:\d\d|2[AB]) ?\d{3} ?\d{3} ?\d\d"

# Kind, a piece that the text's `outline` must have, the pattern, the stdnum module that checks the number, and a
# pattern for the cue word that must be near it. The last two may be empty.
_NATIONAL_IDS = (
    ("US Social Security number", _NINE, _SSN.format("-"), "", ""),
    ("US Social Security number", _NINE, _SSN.format(" ?"), "", r"\bssn|social security"),
    ("UK National Insurance number", b"AA000000A", _NINO, "", ""),
    ("Chinese resident id", b"0" * 17, rf"[1-8]\d{{5}}{_DATE}\d{{3}}[\dXx]", "cn.ric", ""),
    ("Spanish DNI", b"00000000A", rf"(?!{_DATE})\d{{8}}-?[A-Z]", "es.dni", ""),
    ("Spanish DNI", b"00000000A", r"\d\d\.?\d{3}\.?\d{3}[ -]?[A-Z]", "es.dni", r"\bdni|\bnif\b"),
    ("Spanish NIE", b"A0000000A", r"[XYZ]-?\d{7}-?[A-Z]", "es.nie", ""),
    (
        "Italian codice fiscale",
        b"AAAAAA00A00A",
        r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\w{3}[A-Z]",
        "it.codicefiscale",
        "",
    ),
    ("Brazilian CPF", _ELEVEN, r"\d{3}\.\d{3}\.\d{3}-\d\d", "br.cpf", ""),
    ("Brazilian CPF", _ELEVEN, r"\d{9}-?\d\d", "br.cpf", r"\bcpf"),
    ("French NIR", b"0" * 8, rf"(?=\d \d\d ){_NIR}", "fr.nir", ""),
    ("French NIR", b"0" * 8, _NIR, "fr.nir", r"\bnir\b|insee|s[eé]cu|vitale"),
    ("Aadhaar number", b"0" * 12, r"[2-9]\d{3}[ -]?\d{4}[ -]?\d{4}", "in_.aadhaar", r"aadh?aa?r|uidai"),
    (
        "Canadian SIN",
        _NINE,
        r"\d{3}[ -]?\d{3}[ -]?\d{3}",
        "ca.sin",
        r"\bsin\b(?!\()|social insurance|assurance sociale",
    ),
    ("Dutch BSN", _NINE, r"\d{9}|\d{4}\.\d\d\.\d{3}", "nl.bsn", r"\bbsn|burgerservice"),
    ("Polish PESEL", _ELEVEN, r"\d{11}", "pl.pesel", r"pesel"),
    (
        "Swedish personnummer",
        b"0" * 6,
        r"(?:19|20)?\d{6}[-+]?\d{4}",
        "se.personnummer",
        r"personn(?:umme)?r|personal identity",
    ),
)


def find_numbers(text: str) -> Iterator[Span]:
    shape = outline(text)
    if b"0000" in shape and b"AA00" in outline(text.upper()):
        yield from _find_ibans(text)
    if b"000000" in shape or b"AAAAAA00A" in shape:
        yield from _find_national_ids(text, shape)
    if b"0" * 12 in shape:
        yield from _find_cards(text)


def _find_cards(text: str) -> Iterator[Span]:
    for match in compiled(_ALONE.format(_CARD)).finditer(text):
        # Three more digits after the usual sixteen are more often the security code.
        for number in (match[0], match[0][:19]):
            if _is_card(number, match):
                yield "card number", match.start(), match.start() + len(number)
                break


def _is_card(number: str, match: re.Match[str]) -> bool:
    digits = number.replace(" ", "").replace("-", "")
    if not 12 <= len(digits) <= 19 or not _passes_luhn(digits) or _is_labelled_otherwise(match):
        return False
    if len(digits) not in _ISSUERS:  # old Visa and Maestro cards, which look like barcodes and account numbers
        return digits[0] in "456" and _has_cue(_CARD_CUE, match)
    if not compiled(_ISSUERS[len(digits)]).match(digits):
        return False
    if digits == "42" * 8 and _has_cue(r"test|stripe", match):  # Stripe's test card
        return False
    # An unbroken run of another length is more often an id, such as a Snowflake id.
    return digits != number or len(digits) in (15, 16) or _has_cue(_CARD_CUE, match)


def _is_labelled_otherwise(match: re.Match[str]) -> bool:
    before = preceding(match.string, match.start(), 64).lower()
    label = compiled(_ID_LABEL).search(before)
    if not label:
        return False
    if label["noun"]:  # but not "my card's serial number"
        return not compiled(rf"(?:{_CARD_CUE})\S* ?$").search(before[: label.start()])
    # A bare noun may only end a phrase, as in "pay for the order: ...".
    return match[0].isdigit() and not _has_cue(_CARD_CUE, match)


def _passes_luhn(digits: str) -> bool:
    # stdnum has this check too, but importing it takes longer than a whole `remember`, and long ids are common.
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def _find_ibans(text: str) -> Iterator[Span]:
    position = 0
    while match := compiled(_IBAN).search(text, position):
        # A currency or a year that follows looks like one more group.
        number = match[0]
        while number and not _is_iban(number.replace(" ", "").replace("-", "")):
            number = number[: max(number.rfind(" "), 0)]
        if number:
            yield "IBAN", match.start(), match.start() + len(number)
        position = match.start() + max(len(number), 4)


def _is_iban(number: str) -> bool:
    if len(number) < 15 or int("".join([str(int(symbol, 36)) for symbol in number[4:] + number[:4]])) % 97 != 1:
        return False
    return bool(import_module("stdnum.iban").is_valid(number, check_country=False))


def _find_national_ids(text: str, shape: bytes) -> Iterator[Span]:
    lowered = text.lower()
    for kind, piece, pattern, checker, cue in _NATIONAL_IDS:
        if piece not in shape or (cue and not compiled(cue).search(lowered)):
            continue
        for match in compiled(_ALONE.format(pattern)).finditer(text):
            if cue and not _has_cue(cue, match):
                continue
            if not checker or import_module(f"stdnum.{checker}").is_valid(match[0]):
                yield kind, *match.span()


def _has_cue(cue: str, match: re.Match[str]) -> bool:
    nearby = match.string[max(0, match.start() - 48) : match.end() + 24]
    return compiled(cue).search(nearby.lower()) is not None
