import json
import shutil
import signal
import subprocess
from types import SimpleNamespace

import pytest
from support import KEEPFS, need
from web import sample


@pytest.fixture(scope="module")  # its event loop must be gone before other tests start theirs
def chromium():
    program = need("Chromium", shutil.which("chromium"))
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def browse(chromium):
    """Opens a link in a fresh profile. A script error, a breach of the CSP or a request elsewhere fails the test."""
    contexts, faults = [], []

    def browse(url, **options):
        contexts.append(chromium.new_context(**options))
        page, origin = contexts[-1].new_page(), "/".join(url.split("/")[:3])
        page.on("pageerror", faults.append)
        page.on("console", lambda said: said.type != "error" or "status of 4" in said.text or faults.append(said.text))
        page.on("request", lambda request: request.url.startswith((origin, "data:")) or faults.append(request.url))
        page.goto(url)
        return page

    yield browse
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def ui():
    """Starts the real `keepfs ui`, and returns its link. Ctrl-C must end it quietly."""
    processes = []

    def ui(root, *options):
        process = subprocess.Popen(
            [*KEEPFS, "ui", "--json", *options], cwd=root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        processes.append(process)
        return json.loads(process.stdout.readline())["url"]

    yield ui
    for process in processes:
        process.send_signal(signal.SIGINT)
        _, said = process.communicate(timeout=60)
        assert (process.returncode, "Traceback" in said) == (0, False), said


@pytest.fixture
def bakery(tmp_path):
    root = tmp_path / "bakery"
    return SimpleNamespace(root=root, **sample.build(root))
