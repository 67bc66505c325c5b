from keepfs.tree.tree import Tree


def said(happenings):
    return [(each.by, each.action, each.entry.text) for each in happenings]


def test_writes_and_events_come_as_one_stream(memory, open_as, clock):
    ann = open_as("ann")
    first = ann.remember("The port is 80.")
    ann.remember("Mine alone.", namespace="private")
    second = ann.update(first.id, "The port is 81.")
    memory.verify(second.id)
    clock.advance(3)
    memory.forget(memory.update(second.id, tags="net").id)
    everything = [
        ("pat", "forgotten", "The port is 81."),
        ("pat", "edited", "The port is 81."),
        ("pat", "verified", "The port is 81."),
        ("ann", "corrected", "The port is 81."),
        ("ann", "written", "The port is 80."),
    ]
    assert said(memory.activity()) == everything
    assert said(memory.activity(limit=2, offset=2)) == everything[2:4]
    assert said(memory.activity(by="ann")) == everything[3:]
    assert said(memory.activity(since="2026-03-04")) == everything[:2]
    assert said(memory.activity(action="verified")) == everything[2:3]


def test_the_tree_lists_a_moved_or_retagged_note_as_a_change(memory, open_as, clock):
    for name in ("a", "b", "c"):
        open_as("ann").notes.write(f"shared/{name}.md", f"Note {name}.")
    clock.advance(3)
    memory.notes.move("shared/a.md", "shared/moved.md")
    memory.update(memory.notes.read("shared/b.md")[0].id, tags="new")
    changes = Tree.local(memory, clock=clock).at("/memory/shared/:changes").read()
    assert [line.split()[2:] for line in changes.splitlines()] == [["b.md", "by", "pat"], ["moved.md", "by", "pat"]]
