"""Texts for agents that ship in the package. `{{name}}` marks what is filled in."""

from __future__ import annotations

import json
import re
from urllib.parse import urlsplit


def fill(template: str, **values: str) -> str:
    """A template with its values filled in. This takes one pass, so that a value is never read as a placeholder."""
    from importlib.resources import files

    text = files(__name__).joinpath(template).read_text(encoding="utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda found: values[found[1]], text)


def inert(name: str) -> str:
    """A name, escaped for Markdown: `@path` would import a file on some hosts, and `<!--` would hide what follows."""
    return re.sub(r"[<`]|(?<!\w)@", r"\\\g<0>", " ".join(name.split()))


def installed_from() -> str | None:
    """The clone or git URL that this keepfs came from, without any credentials in it."""
    from importlib import metadata
    from urllib.request import url2pathname

    try:
        origin = json.loads(metadata.distribution("keepfs").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return None
    url = urlsplit(str(origin.get("url", "")))
    if "vcs_info" in origin:
        return (url if url.scheme == "ssh" else url._replace(netloc=url.netloc.rpartition("@")[2])).geturl()
    return url2pathname(url.path) if "dir_info" in origin else None
