import subprocess
import sys

import pytest
from support import PROJECT, need


@pytest.mark.parametrize("page", ["cli", "sdk"])
@pytest.mark.slow
def test_the_reference_is_current(page):
    if page == "sdk":
        need("the frameworks, which the adapters import")
    program = f"import sys, regenerate, {page}_page; sys.stdout.buffer.write({page}_page.text().encode())"
    made = subprocess.check_output([sys.executable, "-c", program], cwd=PROJECT / "scripts", encoding="utf-8")
    written = (PROJECT / f"docs/{page}.md").read_text(encoding="utf-8")
    assert written.splitlines() == made.splitlines(), "Run `python scripts/regenerate.py`."
