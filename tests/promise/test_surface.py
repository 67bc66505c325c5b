import inspect

import pytest
from promise import surface
from promise.python_api import Api

from keepfs import AsyncMemory


def test_the_surface_is_what_was_promised():
    now, pinned = surface.current(), surface.PINNED.read_text(encoding="utf-8")
    if broken := surface.missing_from(now, pinned):
        pytest.fail("\n  ".join(["These were promised, and are changed or gone. Put them back:", *broken]), False)
    if added := surface.missing_from(pinned, now):
        advice = "These are new. To promise them for good, run `python scripts/regenerate.py` and commit the result:"
        pytest.fail("\n  ".join([advice, *added]), False)


def test_async_memory_has_all_that_memory_promises(memory):
    classes, twin = Api().classes, AsyncMemory.open(memory.root)
    parts = [field for field in classes["Memory"].fields if field.type in classes]
    pairs = [("Memory", memory, twin), *((p.type, getattr(memory, p.name), getattr(twin, p.name)) for p in parts)]
    for name, ours, theirs in pairs:
        assert [field.name for field in classes[name].fields if not hasattr(theirs, field.name)] == []
        for method in (method.name for method in classes[name].methods if not method.name.startswith("_")):
            expected, found = (inspect.signature(getattr(one, method)).parameters for one in (ours, theirs))
            assert list(found) == list(expected), (name, method)
