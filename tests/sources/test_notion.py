import pytest
from sources.fake_services import ACCESS, Notion, rich
from sources.helpers import counts, one, said

from keepfs import InvalidInputError


@pytest.fixture
def notion(connectors, monkeypatch, pauses):
    monkeypatch.setenv("WIKI_TOKEN", ACCESS)
    with Notion() as notion:
        notion.options = {"url": f"{notion.url}/v1", "token_env": "WIKI_TOKEN"}
        connectors.add("notion", options=notion.options)
        yield notion


def test_nested_blocks_and_rows_become_passages(notion, connectors, memory):
    block = notion.block
    row = (
        block("table_row", cells=[rich("Route"), rich("Minutes")]),
        block("table_row", cells=[rich("Bay"), rich("20")]),
    )
    page = notion.page(
        "Handbook",
        block("heading_1", "Storms"),
        block("toggle", "When to stop", block("to_do", "Check the wind", block("quote", "Over 20 m/s"), checked=True)),
        block("column_list", "", block("column", "", block("code", "# halt\nstop()", language="python"))),
        block("heading_1", "Times"),
        block("table", "", *row),
        block("image", caption=rich("The pier"), file={"url": "https://files.example/signed"}),
        block("child_page", "", block("paragraph", "It is a page of its own."), title="Annex"),
        block("paragraph", rich_text=None),
    )
    notion.page("Empty")
    kinds = {"type": "multi_select", "multi_select": [{"name": "car"}]}
    opens = {"type": "date", "date": {"start": "2026-05-01", "end": None}}
    notion.page(
        "Bay", source=notion.source("Routes"), Kinds=kinds, Opens=opens, Crew={"type": "number", "number": None}
    )
    assert counts(connectors.run("notion")) == {"added": 3}
    assert said(memory) == [
        "# Handbook > Storms\n\n- When to stop\n  - [x] Check the wind\n    > Over 20 m/s\n\n"
        "```python\n# halt\nstop()\n```",
        "# Handbook > Times\n\n| Route | Minutes |\n|---|---|\n| Bay | 20 |\n\nThe pier",
        "# Routes > Bay\n\n- Kinds: car\n- Opens: 2026-05-01",
    ]
    storms = one(memory, "Storms")
    assert (storms.author, storms.source, storms.channel, storms.kind) == ("Zoë", page["url"], "external", "reference")
    assert one(memory, "Opens", tag="car")


def test_only_what_changed_is_fetched_again(notion, connectors, memory):
    routes = notion.source("Routes")
    page, row = notion.page("Handbook", "Boats leave hourly."), notion.page("Bay", "Takes cars.", source=routes)
    notion.page("Annex", *[f"Line {number}." for number in range(130)])
    notion.tick(60)
    connectors.run("notion")
    assert one(memory, "Line 129.")
    notion.edit(page, "Boats leave twice an hour.")
    notion.edit(row, "Takes lorries.")
    notion.requests.clear()
    assert counts(connectors.run("notion")) == {"updated": 2}
    assert sum("/blocks/" in path for path, _ in notion.requests) == 2


def test_a_page_is_retired_only_if_notion_says_that_it_is_gone(notion, connectors, memory):
    trashed, unshared, missed = (notion.page(name, f"About {name}.") for name in ("Oars", "Sails", "Ropes"))
    connectors.run("notion")
    trashed["in_trash"] = True
    del notion.pages[unshared["id"]]
    notion.unsearchable.add(missed["id"])
    assert counts(connectors.run("notion", full=True)) == {"retired": 2}
    assert said(memory) == ["# Ropes\n\nAbout Ropes."]


def test_a_query_is_taken_up_again_at_its_limit(notion, connectors):
    notion.most_rows, routes = 4, notion.source("Routes")
    for number in range(10):
        notion.page(f"Route {number}", source=routes)
    notion.page("No row", "It is outside the database.")
    connectors.add(
        "notion", f"https://notion.example/acme/Routes-{'d' * 32}?v={'e' * 32}", name="db", options=notion.options
    )
    assert counts(connectors.run("db")) == {"added": 10}


@pytest.mark.parametrize("has_expired", [False, True])
def test_an_interrupted_run_goes_on(notion, connectors, memory, has_expired):
    pages = [notion.page(f"Page {number}", "Words.") for number in range(55)]
    notion.faults += [(pages[2]["id"], (500, {}, {}))] * 5
    assert (connectors.run("notion").added, len(memory.list())) == (52, 52)
    if has_expired:
        notion.faults.append(('"start_cursor"', (400, {}, {"code": "validation_error"})))
    assert counts(connectors.run("notion")) == {"added": 3, "unchanged": 52 if has_expired else 2}


def test_limits_are_waited_out_and_one_closed_page_stops_nothing(notion, connectors, pauses):
    closed = notion.page("Closed", "Hidden.")
    notion.page("Open", "Shown.")
    notion.faults += [
        ("search", (429, {"Retry-After": 61}, {})),
        ("search", (529, {"Retry-After": 3}, {})),
        ("search", (503, {}, {})),
        ('"page"', (200, {}, {"results": [], "has_more": True, "next_cursor": "0"})),
        (closed["id"], (403, {}, {"code": "restricted_resource"})),
        ("users/", (403, {}, {"code": "restricted_resource"})),
    ]
    assert (counts(connectors.run("notion")), pauses) == ({"added": 1, "unreadable": 1}, [61, 3, 0.5])


def test_the_token_is_checked_and_goes_where_it_was_meant_to(notion, connectors, monkeypatch):
    monkeypatch.setenv("WIKI_TOKEN", "another-string-of-words")
    assert "HTTP 401" in connectors.run("notion").error
    with pytest.raises(InvalidInputError, match="goes to Notion only"):
        connectors.add("notion", name="other", options={"url": notion.url})
