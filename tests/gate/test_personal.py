import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepfs.gate.personal import find_personal


def found(text):
    return [(finding.kind, text[finding.start : finding.end]) for finding in find_personal(text)]


@pytest.mark.parametrize(
    ("kind", "frame", "value"),
    [
        ("e-mail address", "Write to §.", "ana@example.com"),
        ("e-mail address", "Ana <§>", "ana.o'neil+news@mail.example.co.uk"),
        ("e-mail address", "email='§'", "josé@example.org"),
        ("e-mail address", "mailto:§", "ana@example.com"),
        ("e-mail address", "邮箱是§。", "ana＠exam\u200bple.com"),
        ("phone number", "§", "+14155550132"),
        ("phone number", "Ana (§)", "+44 20 7946 0958"),
        ("phone number", "§.", "+1 (415) 555-0132"),
        ("phone number", "§", "+33 6 39 98 12 34"),
        ("phone number", "§", "(415) 555-0132"),
        ("phone number", "§", "415-555-0132"),
        ("phone number", "§", "415.555.0132"),
        ("phone number", "Call me on §", "020 7946 0958"),
        ("phone number", "Her phone number is §", "4155550132"),
        ("phone number", "手机号：§", "13800138000"),
    ],
)
def test_contact_details_are_found(kind, frame, value):
    assert found(frame.replace("§", value)) == [(kind, value)]


@pytest.mark.parametrize(
    "text",
    [
        "git@github.com:org/repo",
        "pkg@1.2.3, @scope/pkg@2.0.0-beta.final and logo@2x.png",
        "postgres://app:password@db.example.com/app",
        "ssh -p 22 deploy@host.example.com",
        "@app.route('/')",
        "2031-03-15T10:00:00+02:00 and 15.03.2031",
        "call on 2031-03-15",
        "version 10.0.19045.3803, build 1.2.3+20310315",
        "192.168.100.200:8080",
        "order 4155550132 at 1718000000000",
        "grew by +1234567.891",
    ],
)
def test_look_alikes_pass(text):
    assert found(text) == []


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.uuids(), st.datetimes(), st.ip_addresses())
def test_ids_times_and_network_addresses_pass(uuid, moment, address):
    assert found(f"{uuid}, {moment}, {address}") == []
