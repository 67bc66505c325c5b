"""The main flows, in Chromium against the real `keepfs ui`."""

import math
import re

from playwright.sync_api import expect
from servers import Server
from support import TOKEN, texts
from sync.teamwork import Project, edit, file, write
from web.client import press
from web.sample import HELD, OLD, RIVALS, STALE

PAGES = ("/", "/?q=charge", "/inbox", "/graph", "/briefing", "/activity", "/receipts", "/write")
PHONE = {"viewport": {"width": 340, "height": 700}, "has_touch": True, "is_mobile": True}


def go(page, path):
    return page.goto("/".join(page.url.split("/")[:3]) + path)


def test_from_a_question_to_the_commit_that_made_the_answer_stale(browse, ui, bakery, open_as):
    memory, query = open_as(at=bakery.root), "how is a failed charge retried"
    page = browse(ui(bakery.root))
    assert "token" not in page.url
    page.get_by_role("searchbox").fill(query)
    press(page, "Search")
    expect(page.get_by_role("link", name=STALE)).to_be_visible()
    assert sorted(page.locator("a.text").all_inner_texts()) == sorted(texts(memory.recall(query)))

    hit = page.get_by_role("listitem").filter(has_text=STALE)
    hit.get_by_text("Why").click()
    expect(hit.get_by_role("row", name="stale")).to_contain_text("× 0.500")
    figures = [cell.split() for cell in hit.locator("td:first-child").all_inner_texts()]
    added, factors, [score] = ([float(value) for sign, value in figures if sign == wanted] for wanted in "+×=")
    assert math.isclose(sum(added) * math.prod(factors), score, abs_tol=0.01)

    hit.get_by_role("link", name=STALE).click()
    expect(page.locator("del")).to_contain_text("timedelta(hours=1)")
    expect(page.locator("ins")).to_contain_text("timedelta(minutes=5")
    expect(page.locator("figcaption")).to_contain_text("Back off exponentially")
    expect(page.get_by_role("complementary")).to_contain_text("An agent")
    expect(page.get_by_text("A failed charge is retried once a day.")).to_be_visible()
    expect(page.get_by_text("claude was told on a prompt")).to_be_visible()

    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Text").fill(f"The key is {TOKEN}")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Refused")
    expect(page.get_by_label("Text")).to_have_value(f"The key is {TOKEN}")
    page.get_by_label("Text").fill("A failed charge is retried with backoff.\nIt gives up after three tries.")
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    new = memory.show(memory.show(bakery.stale).superseded_by[0])
    assert new.text == "A failed charge is retried with backoff.\nIt gives up after three tries."
    assert (new.author, new.kind, new.status.drift, len(new.anchors)) == ("pat", "reference", "none", 1)


def test_emptying_the_inbox(browse, ui, bakery, open_as):
    memory, page = open_as(at=bakery.root), browse(ui(bakery.root))
    page.get_by_role("link", name="Inbox 5").click()
    for section, button, notice in (
        ("Held", "Reject", "Rejected"),
        ("Stale", "Still true", "Verified"),
        ("Unverified", "Forget", "Forgotten"),
    ):
        press(page.get_by_role("region", name=section), button)
        expect(page.get_by_role("status")).to_contain_text(notice)
    press(page, "Undo")
    press(page.get_by_role("region", name="Unverified"), "Still true")
    expect(page.get_by_role("status")).to_contain_text("Verified")
    page.locator(".sides > div").filter(has_text=RIVALS[1]).get_by_role("button").press("Enter")
    expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()

    live = set(texts(memory.list()))
    assert live & {HELD, OLD, STALE, *RIVALS} == {OLD, STALE, RIVALS[1]}
    assert not any(memory.status().attention.values())
    page.get_by_role("link", name="Activity").click()
    expect(page.get_by_role("listitem").filter(has_text="pat rejected")).to_contain_text(HELD)


def test_graph_briefing_and_receipts_by_keyboard_in_both_themes(browse, ui, bakery, keepfs):
    page = browse(ui(bakery.root), color_scheme="dark")

    def keys(*pressed, heading=None):
        for key in pressed:
            page.keyboard.press(key)
        if heading:
            expect(page.get_by_role("heading", level=1)).to_contain_text(heading)
            page.wait_for_load_state()

    keys("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    keys("j", "j", "j", "k")
    expect(page.locator("a.text").nth(1)).to_be_focused()
    keys("g", "g", heading="Graph")
    page.get_by_role("link", name="Stripe: 2 memories").focus()
    expect(page.locator(".node.lit")).to_have_text([re.compile("BillingService"), re.compile("Stripe")])
    keys("Enter", heading="Stripe")
    expect(page.locator("a.text")).to_have_count(2)

    keys("g", "b", heading="Briefing")
    keys("/", *"charge", "Tab", "Tab", *"350", "Enter")
    expect(page.get_by_text("of 350 tokens")).to_be_visible()
    briefing = keepfs.json("context", "charge", "--budget", 350, "--root", bakery.root)
    assert page.locator("pre > span").all_text_contents() == briefing["text"].split("\n")
    page.wait_for_load_state()
    keys("g", "r", heading="Receipts")
    expect(page.get_by_role("listitem").filter(has_text=STALE)).to_contain_text("Why: relevance")

    body = page.locator("body")
    expect(body).to_have_css("background-color", "rgb(18, 21, 20)")
    press(page, "Switch between light and dark")
    page.reload()
    expect(body).to_have_css("background-color", "rgb(250, 249, 246)")
    keys("?")
    page.get_by_label("Use shortcuts").uncheck()
    keys("Escape", "?")
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_odd_text_stays_text_and_fits_a_phone(browse, ui, root, memory):
    markup = '<img src=x onerror="alert(1)"><script>alert(2)</script></textarea> {{ 7 * 7 }} **charge**'
    text = f"{markup} {'x' * 300}"
    fields = {"tags": "<b>tag", "entities": ['"><svg onload=alert(3)>', "Stripe"], "source": "javascript:alert(4)"}
    id = memory.remember(text, durable=True, **fields).id
    (root / ".keepfs/memory/shared/turned.md").write_text("Pay to \u202eevil\u202c only.", encoding="utf-8")
    page = browse(ui(root), **PHONE)
    expect(page.get_by_text(r"Pay to \u202eevil\u202c only.")).to_be_visible()
    for path in (*PAGES, f"/memory/{id}", f"/write?supersedes={id}"):
        assert go(page, path).status == 200
        assert page.locator("main img, main script, [onload], [href^=javascript]").count() == 0, path
        assert page.locator("body").bounding_box()["width"] == 340, path
        assert page.evaluate("() => document.documentElement.scrollWidth") == 340, path
        if path not in ("/inbox", "/graph", "/receipts", "/write"):
            expect(page.locator("main")).to_contain_text(markup)
    expect(page.get_by_label("Text")).to_have_value(text)
    page.get_by_role("link", name="Graph").tap()
    expect(page.get_by_role("link", name='"><svg onload=alert(3)>')).to_be_visible()


def test_an_empty_store_says_what_to_do_and_needs_no_script(browse, ui, root, memory):
    page = browse(ui(root), java_script_enabled=False)
    for name, advice in (
        ("Inbox", "Nothing needs you"),
        ("Graph", "keepfs remember"),
        ("Briefing", "Nothing is stored yet"),
        ("Activity", "Nothing has happened yet"),
        ("Receipts", "keepfs generate agent"),
        ("Memories", "Nothing is remembered yet"),
    ):
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("main")).to_contain_text(advice)
    page.get_by_role("link", name="New memory").click()
    page.get_by_label("Text").fill("Prices are in cents.")
    page.get_by_label("Kind").select_option("constraint")
    page.get_by_label("Tags").fill("billing, money")
    press(page, "Remember")
    expect(page.get_by_role("status")).to_contain_text("Remembered")
    assert [(e.text, e.kind, e.tags) for e in memory.list()] == [
        ("Prices are in cents.", "constraint", ("billing", "money"))
    ]


def test_sharing_a_local_memory_and_taking_it_back(browse, ui, root, memory):
    memory.remember("The wombat cache cannot be warmed in parallel.", local=True)
    page = browse(ui(root))
    page.locator("a.text").click()
    press(page, "Share with the team")
    expect(page.get_by_role("status")).to_contain_text("Shared")
    assert [entry.place for entry in memory.list()] == ["shared"]
    press(page.get_by_role("status"), "Undo")
    expect(page.get_by_role("status")).to_contain_text("yours alone")
    assert [entry.place for entry in memory.list()] == ["local"]


def test_settling_what_two_teammates_edited_differently(browse, ui, tmp_path):
    with Server(tmp_path / "server") as server:
        project = Project(server, tmp_path)
        with project.replica("ann") as ann, project.replica("bob") as bob:
            path = ann.remember("The timeout is 30 seconds.").path
            write(ann, "core.md", "Deploy on Mondays.\n")
            ann.sync.push(), bob.sync.pull()
            for memory, seconds, day in ((ann, "is 60", "Tuesdays"), (bob, "is 90", "Fridays")):
                edit(memory.root / path, "is 30", seconds)
                edit(file(memory, "core.md"), "Mondays", day)
                memory.sync.push()
            page = browse(ui(bob.root))
            page.get_by_role("link", name="Inbox 2").click()
            press(page.locator(".sides > div").filter(has_text="is 90"), "Keep this one")
            expect(page.get_by_role("link", name="Inbox 1")).to_be_visible()
            press(page.locator(".sides > div").filter(has_text="Fridays"), "Keep this one")
            expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()
            bob.sync.push(), ann.sync.pull()
            assert (texts(ann.list()), ann.core.read().text) == (["The timeout is 90 seconds."], "Deploy on Fridays.\n")
            assert ann.sync.status().conflicts == ()
