import inspect

import pytest
from promise import manual, pin, surface
from promise.python_api import Api
from support import need

from keepfs import AsyncMemory


@pytest.mark.parametrize("section", surface.SECTIONS)
def test_the_surface_is_what_was_promised(section):
    if section in ("Python", "JSON"):
        need("the frameworks, which the adapters import")
    offered, shown = surface.survey(section)
    pinned = pin.read()[section]
    if broken := pinned - offered:
        pytest.fail(pin.breach(broken), pytrace=False)
    if added := shown - pinned:
        advice = "The docs now show these. Run `python scripts/regenerate.py` to pin them, and commit the result:"
        pytest.fail("\n  ".join([advice, *map(str, sorted(added))]), pytrace=False)


def test_only_a_whole_name_counts_as_shown():
    assert manual.page_shows("keepfs recall", "--as-of")
    assert not manual.page_shows("keepfs recall", "--as")
    assert not manual.page_shows("keepfs mount", "--of-disk")
    assert manual.page_shows("/v1/tenants/{owner_id}/usage", "used_bytes")
    assert not manual.page_shows("/v1/tenants/{owner_id}", "used_bytes")


def test_async_memory_has_all_that_memory_promises(memory):
    need("the frameworks, which the adapters import")
    api = Api()
    twin = AsyncMemory.open(memory.root)
    pairs = [(api.classes["Memory"], memory, twin)]
    pairs += [(part, getattr(memory, name), getattr(twin, name)) for name, part in api.parts.items()]
    for promised, ours, theirs in pairs:
        assert [field.name for field in promised.fields if not hasattr(theirs, field.name)] == []
        for method in (method.name for method in promised.methods if not method.name.startswith("_")):
            expected, found = (inspect.signature(getattr(one, method)).parameters for one in (ours, theirs))
            assert list(found) == list(expected), (promised.name, method)
