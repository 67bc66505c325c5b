"""A server has no checkout, so the copies that it has of a followed file must not be left to grow obsolete."""

from sources.helpers import said, write
from support import git

from keepfs.sources import Connectors, import_path
from keepfs.sources.connectors import definitions, run


def test_an_import_or_a_run_keeps_the_servers_copies_current(ann, bob):
    root = ann.root
    git(write(root, {"CLAUDE.md": "Install with npm.", "adr/1.md": "Jobs go through Redis."}), "init")
    connectors = Connectors(ann)
    connectors.add("folder", str(root / "adr"))
    import_path(ann, root / "CLAUDE.md", namespace="shared")
    run.Pass(ann, definitions.load(str(root))["adr"], print, full=True, dry_run=False).run()  # as keepfs 0.1 did
    ann.sync.push()
    write(root, {"CLAUDE.md": "Install with pnpm.", "adr/1.md": "Jobs go through Kafka."})
    write(root, {".gitignore": "draft.md\n", "adr/draft.md": "Dear diary."})
    assert "Redis" not in str(said(ann))
    import_path(ann, root / "CLAUDE.md")
    connectors.run("adr")
    ann.sync.push()
    bob.sync.pull()
    assert said(ann) == said(bob)
    assert sorted(text.split()[-1] for text in said(bob)) == ["Kafka.", "pnpm."]
