"""The local page's guards, limits and less common paths, over HTTP."""

import json
import os
import re
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
from support import TOKEN, commit, git, need, texts
from web.client import csrf_of, visit, words
from web.sample import HELD, RETRY, STALE


@pytest.mark.slow
def test_it_needs_its_token_its_own_name_and_its_own_forms(ui, root, memory, keepfs):
    id, url = memory.remember("Prices are in cents.").id, ui(root)
    address = urlsplit(url)
    assert address.hostname == "127.0.0.1"
    stranger = visit(url[:-1])
    for path in ("/", "/?token=", "/?token=é", "/inbox", f"/memory/{id}", "/briefing"):
        answer = stranger.get(path)
        assert (answer.status_code, "cents" in answer.text) == (401, False)
        assert "keepfs ui" in words(answer)

    client = visit(url)
    page = client.get(f"/memory/{id}")
    form, forget = {"csrf": csrf_of(page)}, f"/memory/{id}/forget"
    assert "HttpOnly" in client.get(url).headers["set-cookie"]
    for answer in (page, stranger.get("/"), client.get("/nowhere"), client.get("/static/page.js")):
        assert "default-src 'none'; script-src 'self'" in answer.headers["content-security-policy"]
        assert "unsafe" not in answer.headers["content-security-policy"]
    for host, status in (("rebound.example", 403), ("127.0.0.1.rebound.example", 403), ("[", 403), ("localhost", 200)):
        assert client.get(url, headers={"Host": f"{host}:{address.port}"}).status_code == status

    assert stranger.post(forget, data=form).status_code == 401
    assert client.get(forget).status_code == 405
    assert client.post(forget).status_code == client.post(forget, data={"csrf": "é"}).status_code == 403
    for headers in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert client.post(forget, data=form, headers=headers).status_code == 403
    assert texts(memory.list()) == ["Prices are in cents."]
    assert "Forgotten" in words(client.post(forget, data=form, headers={"Origin": f"http://{address.netloc}"}))
    assert memory.list() == []

    assert "it is in use" in keepfs("ui", "--port", address.port, status=1).stderr
    assert "0 to 65535" in keepfs("ui", "--port", 70000, status=2).stderr


def test_the_link_that_a_browser_is_started_with_works_once(memory):
    from starlette.testclient import TestClient

    from keepfs.web.local import LocalPage

    page = LocalPage(memory, port=0, read_only=False)
    url = page.url_for_once()
    assert [TestClient(page, base_url=url.partition("/?")[0]).get(url).status_code for _ in range(2)] == [200, 401]


@pytest.mark.slow
def test_bad_input_is_explained(ui, root, memory):
    id = memory.remember("Prices are in cents.").id
    (root / ".keepfs/memory/shared/broken.md").write_text("---\nkind: [\n---\ntext")
    client = visit(ui(root))
    assert "broken.md" in words(client.get("/"))
    form = {"csrf": csrf_of(client.get("/write"))}
    for answer, status, said in (
        (client.get("/memory/nothing"), 404, "There is no memory"),
        (client.get("/?kind=wish"), 400, "decision"),
        (client.get("/?page=²"), 400, "whole number"),
        (client.get("/?q=cents&as_of=soon"), 400, "is not a date"),
        (client.get("/?q=%00%ff%22*&page=9"), 200, "Nothing matches"),
        (client.get("/briefing?budget=0"), 400, "from 1 to"),
        (client.get("/briefing?budget=1"), 200, "Nothing fits"),
        (client.get("/inbox?only=all"), 400, "unverified"),
        (client.get("/graph?entity=Zebra"), 404, "No live memory names"),
        (client.get("/static/..%2fapp.py"), 404, "no such page"),
        (client.post(f"/memory/{id}/purge", data=form), 404, "no such action"),
        (client.post(f"/memory/{id}/approve", data=form), 400, "was never held"),
        (client.post("/write", data=form | {"text": " "}), 400, "empty"),
        (client.post("/write", data=form | {"text": "word " * 120_000}), 400, "512 KiB"),
        (client.post("/write", content=b"x" * (2 * 1024 * 1024 + 1)), 413, "too much"),
        (client.post("/write", content=b"\xff"), 400, "could not be read"),
    ):
        assert (answer.status_code, said in words(answer)) == (status, True), (answer.url, words(answer)[:300])
    assert len(memory.list(all=True)) == 1


@pytest.mark.slow
def test_read_only_has_no_actions(ui, bakery):
    client = visit(ui(bakery.root, "--read-only"))
    for path in ("/", "/inbox", *(f"/memory/{id}" for id in (bakery.held, bakery.stale, bakery.newer))):
        page = client.get(path)
        assert (page.status_code, 'method="post"' in page.text, "/write" in page.text) == (200, False, False)
    assert f"Superseded {STALE}" in words(client.get(f"/memory/{bakery.first}"))
    assert client.get("/write").status_code == client.post(f"/memory/{bakery.held}/approve").status_code == 403


@pytest.mark.slow
def test_as_an_agent_it_shows_that_agents_view_and_a_person_approves(ui, root, open_as):
    claude = open_as("claude")
    claude.remember("Claude prefers tabs.", namespace="private")
    held = claude.remember(HELD, channel="tool", namespace="private").id
    other = open_as("codex").remember("Codex prefers spaces.", namespace="private").id
    client = visit(ui(root, "--agent", "claude"))
    for path in ("/", "/?q=prefers", "/activity", "/briefing?q=prefers"):
        assert ("tabs" in (said := words(client.get(path))), "spaces" in said) == (True, False)
    assert client.get(f"/memory/{other}").status_code == 404
    client.post(f"/memory/{held}/approve", data={"csrf": csrf_of(client.get("/inbox"))})
    assert [(event.action, event.by) for event in claude.show(held).events] == [("approved", "pat")]


@pytest.mark.slow
def test_long_lists_are_paged_and_conflicts_are_found_and_kept(ui, root, memory):
    memory.import_({"text": f"Oven {n} bakes rye.", "kind": "episode", "created": "2020-01-01"} for n in range(30))
    first = memory.remember("The payment timeout is 60 seconds.").id
    memory.remember("The payment timeout is 45 seconds.")
    client = visit(ui(root))
    for path in ("/?kind=episode", "/?q=rye"):
        one = client.get(path)
        two = client.get(re.search(r'rel="next" href="([^"]+)"', one.text)[1].replace("&amp;", "&"))
        assert sorted(map(int, re.findall(r"Oven (\d+)", words(one) + words(two)))) == list(range(30))
        assert 'rel="next"' not in two.text
    form = {"csrf": csrf_of(client.get("/inbox"))}
    assert "Both are true" in words(client.post("/consolidate", data=form))
    assert words(client.get(f"/memory/{first}")).count("Keep this one") == 2
    client.post(f"/memory/{first}/keep-both", data=form)
    assert "No new contradictions" in words(client.post("/consolidate", data=form))
    assert memory.review.list().conflicts == ()


@pytest.mark.slow
def test_the_code_change_whatever_git_knows_of_it(ui, root, memory):
    def remembered(file, symbol="#retry_failed_charge", *more):
        (root / file).write_text(RETRY.replace("hours=1", f"hours={len(memory.list()) + 1}"))
        return memory.remember(f"See {file[:-3]} for retries.", anchors=[file + symbol, *more], durable=True).id

    def edit(file, old, new):
        (root / file).write_bytes((root / file).read_text().replace(old, new).replace("\n", "\r\n").encode())

    def shown(id):
        page = client.get(f"/memory/{id}")
        return words(page), re.findall(r"<(ins|del)><i[^>]*>(\d+)</i>", page.text)

    client = visit(ui(root))
    untracked = remembered("untracked.py")
    edit("untracked.py", "timedelta(", "span(")
    assert "As it is now" in shown(untracked)[0]
    assert "span(hours=1)" in shown(untracked)[0]

    git(root.parent, "init")  # the store need not be at the top of its repository
    edited, whole, twice = remembered("-édited *.py"), remembered("whole.sh", ""), remembered("twice.py")
    gone = remembered("gone.py", "#retry_failed_charge", "twice.py#give_up")
    commit(root)
    edit("twice.py", ">= MAX", "> MAX")
    git(root, "commit", "-m", "Allow one more try", "twice.py")
    edit("twice.py", "after=", "wait=")
    git(root, "commit", "-m", "Rename an argument", "twice.py")
    git(root, "rm", "gone.py")
    git(root, "commit", "-m", "Drop the old retries", "gone.py")
    edit("-édited *.py", "after=delay", f"key='{TOKEN}'")
    edit("whole.sh", "= 3", "= 4")

    said, lines = shown(edited)
    assert ("not yet committed" in said, TOKEN in said, lines) == (True, False, [("del", "8"), ("ins", "8")])
    assert shown(whole)[1] == [("del", "1"), ("ins", "1")]
    said, lines = shown(twice)
    assert ("Allow one more try" in said, "Rename an argument" in said, len(lines)) == (True, False, 4)
    said, lines = shown(gone)
    assert ("Drop the old retries" in said, lines) == (True, [("del", str(n)) for n in range(4, 9)])
    client.post(f"/memory/{gone}/unanchor", data={"csrf": csrf_of(client.get("/inbox"))})
    assert (list(map(str, memory.show(gone).anchors)), memory.show(gone).status.drift) == (["twice.py#give_up"], "none")


@pytest.mark.slow
def test_changing_only_the_kind_keeps_the_warning_the_end_date_and_the_origin(ui, root, memory, open_as):
    (root / "pay.py").write_text("def fee():\n    return 40\n")
    text = "Delivery is free from 40 euros.\nIt was 30."
    old = open_as("ann").remember(
        text, channel="external", anchors="pay.py#fee", valid_until="2999-01-01", tags=["a,b"]
    )
    (root / "pay.py").write_text("def fee():\n    return 60\n")
    client = visit(ui(root))
    form = {"csrf": csrf_of(client.get("/write")), "supersedes": old.id, "tags": "a,b", "kind": "decision"}
    assert "pat changed its details" in words(client.post("/write", data=form | {"text": text.replace("\n", "\r\n")}))
    (new,) = memory.list()
    assert (new.kind, new.tags, new.status.drift, new.valid_until) == ("decision", ("a,b",), "stale", old.valid_until)
    assert (new.author, new.channel, new.confidence) == ("ann", "external", 0.4)


@pytest.mark.slow
def test_the_operator_sees_each_user_apart(ui, root, memory):
    saved = [memory.remember("The parcel goes to Lyon.", user=user) for user in ("ann", "bob")]
    client = visit(ui(root))
    for path in ("/", "/?q=parcel", "/graph"):
        assert {"users/ann", "users/bob"} <= set(re.findall(r"users/\w+", words(client.get(path)))), path
    assert "Lyon" in words(client.get("/activity"))
    assert "Lyon" not in words(client.get("/briefing"))
    entity = client.get(re.search(r'href="(/graph\?entity=[^"]*)"', client.get(f"/memory/{saved[0].id}").text)[1])
    assert (entity.status_code, saved[1].id in entity.text) == (200, False)


@pytest.mark.slow
def test_a_personal_memory_is_shared_with_a_button_and_taken_back(ui, root, memory, keepfs):
    id = keepfs.json("remember", "Prices are in cents.", "--personal")["id"]
    client = visit(ui(root))
    page = client.get(f"/memory/{id}")
    assert "Share with the team" in words(page)
    form = {"csrf": csrf_of(page)}
    shared = client.post(f"/memory/{id}/share", data=form)
    [copy] = memory.list()
    assert (f"/memory/{copy.id}/unshare" in shared.text, "Share with the team" in shared.text) == (True, False)
    assert "yours alone again" in words(client.post(f"/memory/{copy.id}/unshare", data=form))
    assert memory.list() == []


@pytest.mark.slow
def test_the_cookie_is_of_no_use_to_another_unix_user(root, ui):
    need("root and curl", os.geteuid() == 0 and shutil.which("curl"))
    link = ui(root)

    def head(*arguments, user=0):
        command = ["curl", "-qsi", "--noproxy", "*", *arguments]
        return subprocess.run(command, user=user, cwd="/", capture_output=True, text=True, check=True).stdout

    cookie = re.search(r"(?i)set-cookie: ([^;]+)", head(link))[1]
    assert [head("-b", cookie, link.partition("?")[0], user=user).split()[1] for user in (0, 65534)] == ["200", "401"]


@pytest.mark.slow
def test_a_hand_over_is_shown_and_removed(ui, root, keepfs):
    task = "Make <b>webhooks</b> retry with a backoff, as a < b"
    keepfs("hook", "claude", "UserPromptSubmit", stdin=json.dumps({"session_id": "a", "prompt": task}))
    keepfs("hook", "codex", "SessionStart", stdin='{"session_id": "b"}')
    client = visit(ui(root))
    for path in ("/receipts", "/briefing"):
        page = client.get(path)
        assert "retry with a backoff, as a &lt; b" in page.text
    after = words(client.post("/handover/remove", data={"csrf": csrf_of(page)}))
    assert ("The hand-over is removed." in after, "backoff" in after) == (True, False)
    assert "since removed" in words(client.get("/receipts"))


@pytest.mark.slow
def test_a_person_marks_a_constraint_and_sees_what_hooks_told(ui, root, keepfs):
    rule = keepfs.json("remember", "--kind", "constraint", "Never run `make clean`.", "--local")["id"]
    keepfs("remember", "Invoices are rounded half up.")
    client = visit(ui(root))
    assert "No receipts yet" in words(client.get("/usage"))
    client.post(f"/memory/{rule}/ask-first", data={"csrf": csrf_of(client.get(f"/memory/{rule}"))})
    assert "Stop asking first" in words(client.get(f"/memory/{rule}"))
    for session in "abc":
        payload = f'{{"session_id": "{session}", "tool_input": {{"command": "make clean"}}}}'
        assert '"ask"' in keepfs("hook", "claude", "PreToolUse", stdin=payload).stdout
    often, never = words(client.get("/usage")).split("Never told in that time")
    assert ("make clean" in often, "Share with the team" in often, "Invoices" in never) == (True, True, True)
