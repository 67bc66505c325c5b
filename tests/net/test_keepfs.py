"""Sync's client and the control plane's treat a wrong address, secret or reply alike."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from keepfs import ConflictError, InvalidInputError, NewerFormatError, ProviderError, RefusedError
from keepfs.disk import ControlPlane
from keepfs.sync.client import Client

SECRET = "kfk_0123456789abcdef"


@pytest.fixture(params=["sync", "control"])
def ask(request):
    """Makes one request to a URL, with each client in turn."""
    if request.param == "sync":
        return lambda url: Client(url, SECRET).project()
    return lambda url: ControlPlane(url, SECRET).request("POST", "/v1/entities", {})


@contextmanager
def answering(status, body=b"", headers=None):
    """A server on loopback that gives one fixed reply. Yields its URL and the paths that it was asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response_only(status)
            for name, value in (headers or {}).items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(body)

        do_GET = do_POST

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


@pytest.mark.parametrize("status", [301, 302, 307])
def test_no_redirect_is_followed(ask, status):
    with answering(status, headers={"Location": "/elsewhere"}) as (url, asked):
        with pytest.raises(ProviderError, match="redirects"):
            ask(url)
        assert len(asked) == 1


def test_a_secret_in_the_clear_goes_through_no_proxy(ask, monkeypatch):
    with answering(502) as (proxy, proxied), answering(500) as (url, _):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(ProviderError, match="answered 500"):
            ask(url)
    assert proxied == []


def test_a_reply_that_is_cut_short_is_not_taken_for_whole(ask):
    with answering(200, b"{}", {"Content-Length": "10"}) as (url, _), pytest.raises(ProviderError, match="cut short"):
        ask(url)


def test_a_reply_is_read_only_up_to_a_limit(ask):
    with answering(200, b"{}".ljust(65 << 20)) as (url, _), pytest.raises(ProviderError, match=r"over \d+ MiB"):
        ask(url)


@pytest.mark.parametrize("status", [200, 404])
@pytest.mark.parametrize("body", [b"<html>", b"[" * 100_000], ids=["a page", "deep JSON"])
def test_another_kind_of_server_is_named_as_such(ask, status, body):
    with answering(status, body) as (url, _), pytest.raises(ProviderError, match="not as a keepfs server"):
        ask(url)


@pytest.mark.parametrize(
    ("status", "code", "error", "cause"),
    [
        (400, "invalid_request", InvalidInputError, None),
        (400, "newer_format", NewerFormatError, None),
        (401, "invalid_token", RefusedError, "policy"),
        (403, "quota_exceeded", RefusedError, "quota"),
        (409, "conflict", ConflictError, None),
        (500, "server_error", ProviderError, None),
    ],
)
def test_an_error_keeps_its_kind_and_the_servers_words(ask, status, code, error, cause):
    body = json.dumps({"error": code, "error_description": "In its own words."}).encode()
    with answering(status, body) as (url, _), pytest.raises(error, match="In its own words") as raised:
        ask(url)
    assert getattr(raised.value, "cause", None) == cause


@pytest.mark.parametrize("client", [Client, ControlPlane])
def test_a_malformed_host_or_secret_is_refused_before_any_connection(client):
    for url in ("https://keepfs..invalid", f"https://{'a' * 64}.invalid"):
        with pytest.raises(InvalidInputError, match="must look like"):
            client(url, SECRET)
    with pytest.raises(InvalidInputError, match="Copy it again"):
        client("https://keepfs.invalid", "two\nlines")
