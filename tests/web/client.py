"""The page over plain HTTP, for what needs no browser."""

import html
import re

import httpx


def visit(url, **options):
    client = httpx.Client(
        base_url="/".join(url.split("/")[:3]), follow_redirects=True, timeout=60, trust_env=False, **options
    )
    client.get(url)
    return client


def csrf_of(response):
    return re.search(r'name="csrf" value="([^"]+)"', response.text)[1]


def words(response):
    """What a person reads."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())
