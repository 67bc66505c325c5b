"""Users fail closed: a call that names no user reaches none, and nothing of one user bears on another."""

import asyncio
import unicodedata

import pytest

from keepfs import AsyncMemory, InvalidInputError, RefusedError
from keepfs.sources import import_path

ANN, BOB, ALL = "Ann is allergic to peanuts.", "Bob is allergic to Shellfish.", "Ask every allergic guest first."


@pytest.fixture
def guests(open_as):
    memory = open_as("support")
    for user, text in (("ann", ANN), ("bob", BOB)):
        memory.remember(text, user=user, tags="diet", kind="constraint")
    memory.remember(ALL, tags="diet")
    return memory


def whose(entries):
    return {entry.text: entry.user for entry in entries}


def test_a_call_with_no_user_leaves_users_out(guests):
    assert whose(guests.recall("allergic")) == whose(guests.list()) == {ALL: None}
    assert whose(each.entry for each in guests.activity()) == {ALL: None}
    assert "is allergic" not in guests.context("allergic").text + guests.context().text
    assert "Shellfish" not in repr(guests.graph.all())
    assert whose(guests.forget(tag="diet")) == {ALL: None}
    assert whose(guests.recall("allergic", all_users=True)) == {ANN: "ann", BOB: "bob"}
    assert {line["text"] for line in guests.export()} == {ANN, BOB, ALL}
    with pytest.raises(InvalidInputError, match="No filter never means everything"):
        guests.forget(all_users=True)
    assert len(guests.forget(tag="diet", all_users=True)) == 2


@pytest.mark.parametrize("nobody", [None, "", "  "])
def test_nobody_is_refused(guests, nobody):
    calls = [guests.list, guests.context, guests.export, guests.forget, guests.graph.all, guests.sessions.start]
    calls += [lambda **u: guests.recall("a", **u), lambda **u: guests.remember(ANN, **u), guests.for_user, guests.purge]
    for call in [*calls, lambda **u: guests.import_([{"text": ANN}], **u)]:
        with pytest.raises(InvalidInputError, match="user"):
            call(user=nobody)
    for call in (lambda: guests.list(namespace="users/"), lambda: guests.folders.remove("users/")):
        with pytest.raises(InvalidInputError, match="users"):
            call()
    assert len(guests.list(all=True, all_users=True)) == len(guests.list(all_users=True)) == 3


def test_a_handle_reads_its_user_and_the_shared(guests):
    guests.remember("The allergic guests' list is in the drawer.", namespace="private")
    ann = guests.for_user("ann")
    assert whose(ann.recall("allergic")) == {ANN: "ann", ALL: None}
    assert [text for text in (ANN, BOB, ALL) if text in ann.context("allergic").text] == [ANN, ALL]
    assert ann.show(ann.remember("She likes Lyon.").id).user == "ann"
    assert set(whose(ann.forget(tag="diet"))) == {ANN}
    with pytest.raises(RefusedError, match="this handle is for users/ann"):
        ann.for_user("bob")


def test_the_async_handle(guests):
    async def run():
        ann = AsyncMemory(guests).for_user("ann")
        with pytest.raises(RefusedError):
            await ann.list(all_users=True)
        return await ann.recall("allergic")

    assert whose(asyncio.run(run())) == {ANN: "ann", ALL: None}


def test_aliases_and_entities_stay_within_a_user(memory):
    memory.remember("Margaret (aka Peggy) is my wife.", user="ann")
    memory.remember("I phone Peggy on Sundays.", user="ann")
    memory.remember("My cat is Peggy.", user="bob")
    memory.remember("The van is called Peggy.")
    memory.consolidate()
    assert len(memory.recall("Margaret", user="ann")) == len(memory.recall("Margaret", namespace="users/ann")) == 2
    assert memory.recall("Margaret", user="bob") == memory.for_user("bob").recall("Margaret") == []
    assert memory.recall("Margaret") == []
    assert {hit.user for hit in memory.recall("Margaret", all_users=True)} == {"ann"}
    names = {entity.name: len(entity.memories) for entity in memory.graph.all(all_users=True).entities}
    assert (names["Margaret (users/ann)"], names["Peggy (users/bob)"], names["Peggy"]) == (2, 1, 1)


def test_repeats_and_conflicts_stay_within_a_user_and_a_thread(memory):
    assert memory.remember("The parcel limit is 30 kg.").outcome == "stored"
    for user, weight in (("ann", 30), ("bob", 30), ("kim", 60)):
        saved = memory.for_user(user).remember(f"The parcel limit is {weight} kg.")
        assert (saved.outcome, saved.similar) == ("stored", ())
    found = memory.consolidate()
    assert found.conflicts == found.merges == ()
    outcomes = [memory.remember("The order was refunded.", user="ann", thread=thread).outcome for thread in "aba"]
    assert outcomes == ["stored", "stored", "duplicate"]
    assert len(memory.recall("refunded", user="ann", thread="b")) == 1


@pytest.mark.parametrize("ids", [("ann", "Ann", "ANN"), ("Ann", "ann"), ("Émile", "émile"), ("a/b", "a%2fb", "A/b")])
def test_ids_that_differ_in_case_are_two_users_on_any_file_system(memory, root, ids):
    for user in ids:
        memory.verify(memory.remember(f"The code word of {user} is tulip.", user=user).id)
    for top in ("memory", "events"):
        folders = {
            unicodedata.normalize("NFD", f.name).casefold() for f in (root / ".keepfs" / top / "users").iterdir()
        }
        assert len(folders) == len(ids)
    for user in ids:
        assert [hit.user for hit in memory.for_user(user).recall("tulip")] == [user]
    assert memory.purge(user=ids[0]).clean
    assert {entry.user for entry in memory.list(all_users=True)} == set(ids[1:])


def test_a_folder_with_capitals_from_the_release_stays_its_owners(memory, root):
    folder = root / ".keepfs/memory/users/Ann"
    folder.mkdir(parents=True)
    (folder / "old.md").write_text("Deliveries go to Lyon.\n")
    assert (root / memory.remember("Deliveries come on Mondays.", user="Ann").path).parent == folder
    other = (root / memory.remember("Deliveries go to Ghent.", user="ann").path).parent
    assert other.name.lower() != "ann"
    assert (len(memory.list(user="Ann")), len(memory.list(user="ann"))) == (2, 1)
    memory.purge(user="ann")
    assert len(memory.list(user="Ann")) == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", f"text,user_id\n{ANN},42\n"),
        ("a.csv", f"Text,User ID\n{ANN},42\n"),
        ("a.json", f'{{"memories": [{{"text": "{ANN}"}}], "user_id": 42}}'),
        ("a.jsonl", f'{{"text": "{ANN}", "user_id": 42}}\n'),
        ("a.jsonl", f'{{"text": "{ANN}", "metadata": {{"userId": "42"}}}}\n'),
        ("a.jsonl", f'{{"user_id": "42", "messages": [{{"role": "user", "content": "{ANN}"}}]}}\n'),
    ],
)
def test_an_imported_user_id_is_the_user(memory, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    for _ in range(2):
        import_path(memory, tmp_path / name)
    assert [entry.user for entry in memory.list(all_users=True)] == ["42"]
    assert memory.list() == []


def test_a_row_with_an_empty_user_id_is_not_shared(memory, tmp_path):
    (tmp_path / "a.csv").write_text(f"text,user_id\n{ANN},\n{BOB},bob\n")
    assert "user is empty" in import_path(memory, tmp_path / "a.csv").problems[0].message
    assert whose(memory.list(all_users=True)) == {BOB: "bob"}


def test_what_the_release_imported_into_shared_is_its_users(memory, shared):
    shared.mkdir(parents=True, exist_ok=True)
    (shared / "old.md").write_text(f"---\nuser_id: ann\n---\n{ANN}\n")
    assert memory.recall("peanuts") == []
    assert whose(memory.recall("peanuts", user="ann")) == {ANN: "ann"}
    assert memory.purge(user="ann").clean
    assert not (shared / "old.md").exists()


def test_the_command_line(guests, keepfs):
    assert keepfs.recall("allergic") == [ALL]
    assert {hit["user"] for hit in keepfs.json("list", "--all-users")["memories"]} == {"ann", "bob", None}


def test_an_empty_result_says_how_to_read_users(memory, keepfs):
    memory.remember(ANN, user="ann")
    for command in (["list"], ["recall", "peanuts"]):
        assert "--all-users" in keepfs(*command).stderr
    assert keepfs("list", "--all-users").stdout.endswith(f"{ANN}\tuser ann\n")
