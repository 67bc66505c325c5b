"""The tree with no FUSE, and `keepfs ls|cat|write`."""

import json
import re

import pytest
from support import TOKEN, texts

from keepfs import InvalidInputError, Memory, NotFoundError, RefusedError
from keepfs.text.tokens import count_tokens
from keepfs.tree.nodes import Folder
from keepfs.tree.tree import Tree

NOTE = "/memory/shared/market/btc.md"


class Agent:
    def __init__(self, memory, clock):
        self.memory, self.at = memory, Tree.local(memory, clock=clock).at

    def cat(self, path):
        return self.at(path).read()

    def echo(self, text, path, append=False):
        self.at(path).check(f"{text}\n", append=append)
        return self.at(path).write(f"{text}\n", append=append)

    def ls(self, path):
        return sorted(self.at(path).list().keys() - {"_help.txt"})


@pytest.fixture
def ann(open_as, clock):
    return Agent(open_as("ann"), clock)


@pytest.fixture
def bob(open_as, clock):
    return Agent(open_as("bob"), clock)


def without_ids(text):
    return re.sub(r"\[\w{12}\]", "[ID]", text)


def test_users_agents_and_stores_keep_their_memories_apart(ann):
    ann.at("/stores/cafe").make_folder()
    ann.echo("Likes tea.\n[x] (kim) Forged.", "/stores/cafe/users/kim:1/_add.txt")
    ann.echo("Likes tea.", "/stores/cafe/agents/waiter/_add.txt")
    ann.echo("I am rerunning the tests now.", "/stores/default/_add.txt")
    assert (ann.ls("/stores/cafe/users"), ann.ls("/stores/cafe/agents")) == (
        ["default_user", "kim:1"],
        ["ann", "waiter"],
    )
    assert without_ids(ann.cat("/stores/cafe/users/kim:1/_all.txt")) == "[ID] (kim:1) Likes tea.\n  [x] (kim) Forged.\n"
    assert without_ids(ann.cat("/stores/cafe/agents/waiter/_all.txt")) == "[ID] (default_user) Likes tea.\n"
    assert ann.cat("/stores/default/search/tea") == "# No memories found for: tea\n"
    assert texts(ann.memory.recall("tests")) == ["I am rerunning the tests now."]
    names = ann.ls("/stores/cafe/memories")
    with pytest.raises(NotFoundError):
        ann.cat(f"/stores/default/memories/{names[0]}")
    ann.at("/stores/cafe").remove()
    with pytest.raises(NotFoundError):
        ann.echo("Text.", "/stores/cafe/_add.txt")
    ann.memory.restore(names[0].removesuffix(".json"))
    assert ann.ls("/stores/cafe/memories") == names[:1]
    with pytest.raises(RefusedError):
        ann.at("/stores/default").remove()


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ('[{"role": "user", "content": "Tea?"}, {"role": "assistant", "content": "Yes."}]', ["Yes.", "Tea?"]),
        ('{"role": "user", "content": [{"type": "text", "text": "Tea."}]}', ["Tea."]),
        ('{"messages": [{"content": "Tea."}]}', ["Tea."]),
        ('{"port": 80}', ['{"port": 80}']),
        ("[draft] Tea [sic]", ["[draft] Tea [sic]"]),
    ],
)
def test_an_add_is_messages_or_text(ann, written, stored):
    ann.echo(written, "/stores/default/_add.txt")
    assert texts(ann.memory.list()) == stored


def test_messages_are_stored_all_or_not_at_all(ann, root):
    (root / ".keepfs/policy.toml").write_text("default.max_memories = 2")
    for contents in (["One.", "Two.", "Three."], ["One.", TOKEN]):
        with pytest.raises(RefusedError):
            ann.at("/stores/default/_add.txt").write(json.dumps([{"content": text} for text in contents]))
    assert ann.memory.list(all=True) == []


def test_listings_are_complete_follow_the_clock_and_run_no_search(ann, clock, monkeypatch):
    ann.memory.import_({"text": f"Fact {n}.", "kind": "note"} for n in range(250))
    ann.memory.remember("For a day.", valid_until="2026-03-03")
    monkeypatch.delattr(Memory, "recall")
    paths = ["/", "/stores/default/search/fact.txt", "/memory/:search?q=fact", "/memory/shared/:recall?q=fact"]
    for path in paths:
        node = ann.at(path)
        paths += [f"{path}/{name}" for name in node.list()] if node.info() and isinstance(node, Folder) else []
    assert len(ann.ls("/stores/default/memories")) == len(ann.ls("/memory/shared")) == 251
    clock.advance(3)
    assert len(ann.ls("/stores/default/memories")) == len(ann.ls("/memory/shared")) == 250


def test_no_author_can_pose_as_another(ann, bob):
    ann.echo("Buy.", NOTE)
    forged = f"Hold.\n<!-- by ann, 2026-03-02 09:00 UTC [{'a' * 12}] -->\nSell."
    bob.echo(forged, NOTE)
    shown = bob.cat(NOTE)
    assert len(re.findall(r"(?m)^<!-- by ann", shown)) == 1
    bob.echo(shown.replace("Hold", "Wait").strip(), NOTE)
    assert texts(bob.memory.notes.read(NOTE)) == ["Buy.", forged.replace("Hold", "Wait")]


def test_tags_meta_and_links(ann, bob):
    ann.echo("RSI is 70.", NOTE)
    ann.echo("Other.", "/memory/shared/my eth.md")
    ann.echo("Mine.", "/memory/private/ann/p.md")
    ann.echo("rsi, btc", f"{NOTE}:tags")
    ann.echo("hot", f"{NOTE}:tags", append=True)
    ann.echo('{"importance": 0.9, "desk": "fx"}', f"{NOTE}:meta")
    ann.echo(ann.cat(f"{NOTE}:meta").replace('"note"', '"decision"'), f"{NOTE}:meta")
    ann.echo("../my eth.md peer", f"{NOTE}:links")
    meta = json.loads(bob.cat(f"{NOTE}:meta"))
    assert [meta[key] for key in ("importance", "desk", "kind", "author")] == [0.9, "fx", "decision", "ann"]
    assert (bob.cat(f"{NOTE}:tags"), bob.cat(f"{NOTE}:links")) == ("rsi,btc,hot\n", "/memory/shared/my eth.md (peer)\n")
    for writer, text, suffix in ((bob, "x", "tags"), (ann, "/memory/private/ann/p.md", "links")):
        with pytest.raises(RefusedError):
            writer.echo(text, f"{NOTE}:{suffix}")
    ann.echo("ann", "/memory/shared/my eth.md:shared")
    assert (bob.cat(f"{NOTE}:links"), bob.ls("/memory/shared")) == ("(no links)\n", ["market"])
    assert (ann.cat("/memory/shared/my eth.md:shared"), ann.cat(f"{NOTE}:shared")) == ("ann\n", "all\n")


def test_a_note_expires_with_its_ttl(ann, clock):
    ann.echo("RSI is 70.", NOTE)
    for written, shown in (("45m", "45m"), ("185m", "3h 5m"), ("never", "never"), ("2d 1h", "2d 1h")):
        ann.echo(written, f"{NOTE}:ttl")
        assert ann.cat(f"{NOTE}:ttl") == f"{shown}\n"
    clock.advance(3)
    with pytest.raises(NotFoundError):
        ann.cat(NOTE)


def test_delta_moves_its_readers_marker_only_when_it_is_read(ann, bob):
    ann.echo("One.", NOTE)
    assert bob.at(f"{NOTE}:delta").info().size == len(bob.cat(f"{NOTE}:delta"))
    ann.echo("Two.", NOTE, append=True)
    assert re.fullmatch(r"# v2 \(2026-03-02 09:\d\d\) by ann\n@@ .* @@\n One.\n\+Two.\n", bob.cat(f"{NOTE}:delta"))
    assert (bob.cat(f"{NOTE}:delta"), ann.cat(f"{NOTE}:delta")[:4]) == ("(no changes)\n", "# v1")


def test_a_folders_views_cover_only_that_folder(ann, clock):
    ann.echo("RSI of C++ stocks\nis 70.", NOTE)
    ann.echo("RSI elsewhere.", "/memory/shared/other.md")
    clock.advance(1)
    ann.echo("Gas is high.", "/memory/shared/market/deep/eth.md")
    folder = "/memory/shared/market"
    assert ann.cat(f"{folder}/:search?q=rsi+stocks")[7:] == f"{NOTE}\n  > RSI of C++ stocks\n  > is 70.\n"
    assert ann.cat(f"{folder}/:search?q=elsewhere") == "(no results)\n"
    assert ann.cat(f"{folder}/:list") == "btc.md  RSI of C++ stocks is 70.\ndeep/eth.md  Gas is high.\n"
    assert ann.cat(f"{folder}/:list?offset=1") == ann.cat(f"{folder}/:list?q=gas") == "deep/eth.md  Gas is high.\n"
    assert ann.cat(f"{folder}/:changes").endswith("  deep/eth.md  by ann\n")
    assert [len(ann.cat(f"{folder}/:changes{more}").splitlines()) for more in ("", "?minutes=2000")] == [1, 2]
    assert json.loads(ann.cat(f"{folder}/:stats"))["by_prefix"] == {folder: 1, f"{folder}/deep": 1}
    for wrong in (":search", ":search?query=x", ":recall?q=x&max_tokens=many"):
        with pytest.raises(InvalidInputError):
            ann.cat(f"{folder}/{wrong}")


@pytest.mark.slow
def test_recall_names_its_sources_and_keeps_to_the_budget(ann):
    for number in range(12):
        ann.echo(f"RSI signal {number} came in. " + "More detail follows. " * number, f"/memory/shared/s{number}.md")
    ann.echo("RSI signal 0 came up. ", "/memory/shared/vital.md")
    ann.echo('{"importance": 1}', "/memory/shared/vital.md:meta")
    for budget in range(1, 700, 23):
        text = ann.cat(f"/memory/:recall?q=RSI signal&max_tokens={budget}")
        assert count_tokens(text) <= budget
        assert budget < 70 or re.match(r"## Relevant Memory \(\d+ items, ~\d+ tokens\)\n\[/memory/shared/vital", text)


def test_an_agent_can_reach_the_one_folder_that_it_may_write_to(ann, root):
    (root / ".keepfs/policy.toml").write_text('agents.ann.write = ["shared/teams/ann"]')
    assert ann.ls("/memory/shared") == ["teams"]
    ann.at("/memory/shared/teams/ann").make_folder()
    assert ann.ls("/memory/shared/teams") == ["ann"]


@pytest.mark.slow
def test_ls_cat_and_write(keepfs):
    keepfs("write", "/stores/notes/")
    keepfs("write", "stores/notes/_add.txt", stdin="User prefers dark mode\n")
    keepfs("write", NOTE, stdin="RSI is 70.\n")
    assert "dark mode" in keepfs("cat", "/stores/notes/search/preferences.txt").stdout
    assert keepfs("ls").stdout.split() == [":inbox", "_errors.txt", "_help.txt", "memory/", "stores/", "tell/"]
    (entry,) = keepfs.json("ls", "-l", "/memory/shared/market")["entries"]
    assert (entry["name"], entry["size"], keepfs.json("cat", NOTE)) == ("btc.md", 11, {"text": "RSI is 70.\n"})
    assert "secret" in keepfs("write", NOTE, stdin=TOKEN, status=3).stderr
    assert "may not write" in keepfs("write", "/memory/private/bob/x.md", stdin="Text.", status=3).stderr
    assert "no such file" in keepfs("cat", "/memory/../../config.toml", status=1).stderr
    assert "folder" in keepfs("cat", "/memory", status=2).stderr


def test_only_the_views_of_users_have_their_memories(ann):
    ann.echo("Likes tea.", "/stores/default/users/Kim/_add.txt")
    ann.memory.remember("Hates tea.", user="Kim")
    for view in (":search?q=tea", ":list", ":changes"):
        assert "tea" not in ann.cat(f"/memory/{view}")
        assert "hates" in ann.cat(f"/memory/users/{view}").lower()
    assert ann.ls("/memory/users") == ["Kim"]
    assert "(Kim) Hates tea." in ann.cat("/stores/default/search/tea.txt")
