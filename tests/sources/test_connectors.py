"""What all connectors share, tested through the folder connector, and the example plug-in in the docs."""

import json
import re
import shutil

import pytest
from sources.fake_services import ACCESS, Service
from sources.helpers import counts, one, said, snapshot, write
from support import PROJECT, TOKEN, commit, files_holding, git

from keepfs import ConflictError, InvalidInputError, Memory, NewerFormatError, RefusedError, StorageError
from keepfs.sources import Connectors

ADR = """---
status: accepted
date: 2026-01-20
author: Zoë
tags: [queue]
---
# Queue choice
We need one by spring. The cron jobs that we have now lose work whenever a deploy restarts the host.

## Context
Bookings spike in July. %% not for sharing %% See [[Load test|the test]] #peak

## Decision
Jobs go through Postgres.
"""


@pytest.fixture
def docs(root, connectors):
    connectors.add("folder", str(write(root / "docs", {"adr/queue.md": ADR})))
    return root / "docs"


@pytest.fixture
def vault(tmp_path, connectors):
    """The same outside the project, so that its passages are stored and not derived."""
    connectors.add("folder", str(write(tmp_path / "docs", {"adr/queue.md": ADR})), namespace="shared/docs")
    return tmp_path / "docs"


def test_a_document_is_cut_into_passages_that_stand_alone(docs, connectors, memory, tmp_path):
    rows = "".join(f"| Route {number} | {number} minutes across the bay |\n" for number in range(60))
    write(docs, {"times.txt": f"| Name | Length |\n|---|---|\n{rows}", "x.png": "-", ".obsidian/a.md": "Hidden."})
    write(docs, {"diary.md": "---\nprivate: true\n---\nMine."})
    (docs / "link.md").symlink_to(write(tmp_path, {"outside.md": "Not ours."}) / "outside.md")
    before = snapshot(docs)
    assert counts(connectors.run("docs")) == {"added": 5}
    context = one(memory, "July")
    assert context.text == "# Queue choice > Context\n\nBookings spike in July.  See [[Load test|the test]] #peak"
    assert (context.author, context.source, context.channel) == ("Zoë", "docs/adr/queue.md", "external")
    assert (str(context.created.date()), context.tags, context.entities[0]) == (
        "2026-01-20",
        ("queue", "peak", "accepted"),
        "Load test",
    )
    assert one(memory, "Route 59 ").text.startswith("# times\n\n| Name | Length |\n|---|---|\n| Route")
    assert snapshot(docs) == before


def test_every_passage_of_a_dropped_decision_says_so(docs, connectors, memory):
    connectors.run("docs")
    write(docs, {"adr/queue.md": ADR.replace("accepted", "superseded by ADR 7")})
    write(docs, {"adr/mail.md": "# Mail\n\n## Status\n\n**Rejected** in May\n\n## Decision\nWe run Postfix."})
    connectors.run("docs")
    assert one(memory, "Postgres").text.startswith("# Queue choice (superseded) > Decision")
    assert one(memory, "Postfix").text.startswith("# Mail (rejected)\n")


def test_an_edit_touches_only_its_own_passage(vault, connectors, memory):
    connectors.run("docs")
    kept, old = one(memory, "July"), one(memory, "Postgres")
    write(vault, {"adr/queue.md": ADR.replace("Postgres", "Redis").replace("## Context", "## Aim\nSpeed.\n## Context")})
    assert counts(connectors.run("docs")) == {"added": 1, "updated": 1, "unchanged": 2}
    assert (one(memory, "July").id, one(memory, "Redis").supersedes) == (kept.id, (old.id,))
    write(vault, {"adr/queue.md": ADR})
    assert counts(connectors.run("docs")) == {"updated": 1, "unchanged": 2, "retired": 1}
    assert [entry.text.split()[-1] for entry in memory.chain(old.id)] == ["Postgres.", "Redis.", "Postgres."]


def test_what_comes_back_is_restored_but_a_persons_word_stands(vault, connectors, memory):
    connectors.run("docs")
    memory.forget(one(memory, "July").id)
    mine = memory.remember("Jobs are on cron now.", supersedes=one(memory, "Postgres").id)
    (vault / "adr/queue.md").unlink()
    assert counts(connectors.run("docs")) == {"retired": 1}
    write(vault, {"adr/queue.md": ADR.replace("Postgres", "a relay")})
    assert counts(connectors.run("docs")) == {"updated": 2, "unchanged": 1}
    assert (bool(one(memory, "spring")), memory.recall("July")) == (True, [])
    assert memory.show(mine.id).status.dispute == "none"


def test_what_was_purged_stays_out(vault, connectors, memory, root):
    connectors.run("docs")
    assert memory.purge(one(memory, "Postgres").id).clean
    assert counts(connectors.run("docs", full=True)) == {"unchanged": 2, "refused": 1}
    assert files_holding("through Postgres", root / ".keepfs") == []
    next(root.rglob("_salt.json")).unlink()  # as in another clone
    assert counts(connectors.run("docs", full=True)) == {"unchanged": 2, "refused": 1}
    checkup = memory.doctor()
    assert (checkup.problems, [note for note in checkup.notes if "event" in str(note)]) == ((), [])


def test_no_part_of_a_long_secret_gets_in_and_the_text_around_it_does(docs, connectors, memory, root):
    body = "\n".join(f"MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8c{n:02}" for n in range(50))
    key = f"-----BEGIN {'PRIVATE'} KEY-----\n{body}\n-----END PRIVATE KEY-----"
    text = f"## Old\nIt signed builds.\n{key}\nIt is revoked.\n## New\nKeys are in the vault."
    write(docs, {"keys.md": text, f"{TOKEN}.md": "# Named\nBadly."})
    (docs / "latin.md").write_bytes(b"caf\xe9")
    report = connectors.run("docs")
    assert counts(report) == {"added": 5, "refused": 1, "unreadable": 1}
    assert "It signed builds.\n[private key withheld]\nIt is revoked." in memory.recall("signed builds")[0].text
    assert "A secret was withheld (private key), and the text around it kept." in json.dumps(report.as_dict())
    assert TOKEN not in json.dumps(report.as_dict())
    assert files_holding("BgkqhkiG9w0", root / ".keepfs") == files_holding(TOKEN[4:], root / ".keepfs") == []


def test_a_dry_run_counts_the_same_and_writes_nothing(docs, connectors, root):
    for edit in ({"b.md": "Boats leave hourly."}, {"adr/queue.md": "# Queue choice\nWithdrawn."}):
        write(docs, edit)
        before, dry = snapshot(root), connectors.run("docs", dry_run=True, full=True)
        assert snapshot(root) == before
        assert counts(dry) == counts(connectors.run("docs", full=True))


def test_a_missing_folder_retires_nothing(docs, connectors, memory):
    connectors.run("docs")
    shutil.rmtree(docs)
    assert "is not a folder" in connectors.run("docs", full=True).error
    assert len(memory.list()) == 3


def test_two_clones_merge_cleanly_and_a_checkout_is_noticed(vault, connectors, memory, root, tmp_path):
    git(root, "init")
    commit(root)
    git(tmp_path, "clone", root, "clone")
    with Memory.open(tmp_path / "clone") as other:
        assert Connectors(other).run("docs", approve=True).added == 3
    commit(tmp_path / "clone")
    git(root, "checkout", "-b", "side")
    connectors.run("docs")
    commit(root)
    git(root, "checkout", "main")
    assert counts(connectors.run("docs")) == {"added": 3}
    commit(root)
    git(root, "pull", "--no-rebase", "--no-edit", tmp_path / "clone", "main")
    assert counts(connectors.run("docs", full=True)) == {"unchanged": 3, "retired": 3}
    assert len(memory.list()) == 3


def test_a_definition_runs_only_as_this_user_approved_it(docs, connectors, open_as, keepfs, root, tmp_path):
    file = root / ".keepfs/connectors.toml"
    file.write_text(file.read_text().replace('path = "docs"', 'path = "../mine"'))
    write(tmp_path, {"mine/letter.md": "Dear Ola."})
    assert "folder path=../mine" in keepfs("connector", "run", status=3).stderr
    assert "not approved" in keepfs("connector").stdout
    for attempt in (lambda c: c.run("docs", approve=True), lambda c: c.add("folder", str(docs), name="b")):
        with pytest.raises(RefusedError, match="only a person"):
            attempt(Connectors(open_as("bot")))
    assert keepfs("connector", "run", "docs", "--approve").stdout == "docs: 1 added.\n"


@pytest.mark.parametrize(
    ("kind", "target", "more", "error"),
    [
        ("github", "acme/ferry", {"options": {"token_env": TOKEN}}, RefusedError),
        ("github", "acme/ferry", {"options": {"token": "hunter2"}}, RefusedError),
        ("github", "acme/ferry", {"options": {"colour": "red"}}, InvalidInputError),
        ("github", "acme/ferry", {"name": "../up"}, InvalidInputError),
        ("github", "acme/ferry", {"name": "docs"}, ConflictError),
        ("github", "acme/ferry", {"namespace": "private/ann"}, RefusedError),
        ("github", None, {}, InvalidInputError),
        ("folder", "no/such/folder", {}, InvalidInputError),
        ("jira", "x", {}, InvalidInputError),
    ],
)
def test_a_wrong_definition_is_not_saved(docs, connectors, kind, target, more, error):
    with pytest.raises(error) as raised:
        connectors.add(kind, target, **more)
    assert (TOKEN in str(raised.value), [each.name for each in connectors.list()]) == (False, ["docs"])


@pytest.mark.parametrize(
    ("text", "error"), [("[a", StorageError), ("a = 1", StorageError), ("format = 2", NewerFormatError)]
)
def test_a_broken_file_of_definitions_is_named(connectors, root, text, error):
    (root / ".keepfs/connectors.toml").write_text(text)
    with pytest.raises(error, match=r"connectors\.toml"):
        connectors.list()


def test_removing_keeps_or_retires_and_adding_again_takes_up(vault, connectors, memory, keepfs):
    connectors.run("docs")
    assert (connectors.remove("docs").retired, len(memory.list()), connectors.list()) == (0, 3, [])
    connectors.add("folder", str(vault))
    assert keepfs("connector", "remove", "docs", "--retire").stdout == "Removed docs. Retired 3 memories.\n"
    assert memory.list() == []
    connectors.add("folder", str(vault))
    assert (counts(connectors.run("docs")), len(memory.list(all=True))) == ({"updated": 3}, 3)


@pytest.mark.slow
def test_external_text_does_not_crowd_a_briefing(vault, connectors, memory):
    decided = "After weighing cost, staffing and the harbour's rules, the crew settled that the fare is paid on board."
    own = [memory.remember(decided, kind="decision", created="2026-02-01").id]
    own += [memory.remember(f"Lifeboat {n} is checked weekly.", created="2026-02-10").id for n in range(4)]
    page = "---\ndate: 2026-03-01\n---\n# Fare {0}\nThe fare, the fare paid: talk number {0}. "
    write(vault, {f"{n}.md": page.format(n) + "More fare words. " * 12 for n in range(120)})
    assert connectors.run("docs").added == 123
    assert own[0] not in [hit.id for hit in memory.recall("how is the fare paid", k=100)]
    asked, plain = memory.context("how is the fare paid", budget=900), memory.context()
    assert (asked.ids[0], set(own) < set(asked.ids)) == (own[0], True)
    assert "from external" in asked.text.split("- [")[2]
    assert (set(plain.ids[:5]), plain.tokens < 1000) == (set(own), True)


class Tickets(Service):
    def answer(self, path, query, headers, body):
        assert headers["Authorization"] == f"Bearer {ACCESS}"
        rows = [row for row in self.rows if row["updated"] >= query.get("since", "")]
        return 200, {}, rows


def test_the_connector_that_the_docs_build_works(tmp_path, connectors, memory, monkeypatch):
    page = (PROJECT / "docs/connectors.md").read_text(encoding="utf-8")
    name, target = re.search(r'\[project.entry-points."keepfs.connectors"\]\n(\w+) = "(.*)"', page).groups()
    files = {
        f"{target.partition(':')[0]}.py": re.search(r"(?s)```python\n(# \w+\.py.*?)```", page)[1],
        "desk-1.dist-info/METADATA": "Name: desk\nVersion: 1\n",
        "desk-1.dist-info/entry_points.txt": f"[keepfs.connectors]\n{name} = {target}\n",
    }
    monkeypatch.syspath_prepend(write(tmp_path / "site", files))
    monkeypatch.setenv("HELPDESK_TOKEN", ACCESS)
    with Tickets() as desk:
        ticket = {
            "subject": "Lost hat",
            "body": "It is blue.",
            "link": "https://desk.example/1",
            "updated": "2026-02-01",
        }
        desk.rows = [{"id": 1, **ticket}, {"id": 2, **ticket, "updated": "2026-02-02", "body": "It is red."}]
        connectors.add(name, desk.url)
        assert counts(connectors.run(name)) == {"added": 2}
        desk.rows[0] |= {"deleted": True, "updated": "2026-02-03"}
        assert counts(connectors.run(name)) == {"retired": 1, "unchanged": 1}
        desk.rows.append({"id": 3, "updated": "2026-02-04"})
        assert "The connector failed: KeyError" in connectors.run(name).error
    assert said(memory) == ["# Lost hat\n\nIt is red."]
