"""Ways to use the page: over plain HTTP, for what needs no browser, and in one."""

import html
import re

import httpx


def visit(url, **options):
    client = httpx.Client(
        base_url="/".join(url.split("/")[:3]), follow_redirects=True, timeout=60, trust_env=False, **options
    )
    client.get(url)
    return client


def sign_in(url, secret, **options):
    client = visit(url, **options)
    assert client.post("/ui/sign-in", data={"secret": secret}).status_code == 200
    return client


def csrf_of(response):
    return re.search(r'name="csrf" value="([^"]+)"', response.text)[1]


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def words(response):
    """What a person reads."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())
