from pathlib import Path

DATA = Path(__file__).parent / "data"
_COUNTS = ("added", "updated", "unchanged", "retired", "held", "transient", "refused", "unreadable")


def counts(report):
    """The counts that are not 0, from a report that must have no error."""
    assert report.error is None, report.error
    return {name: getattr(report, name) for name in _COUNTS if getattr(report, name)}


def said(memory, **filters):
    """The texts of the live memories, sorted."""
    return sorted(entry.text for entry in memory.list(**filters))


def one(memory, words, **filters):
    """The only live memory that contains these words."""
    (entry,) = [entry for entry in memory.list(**filters) if words in entry.text]
    return entry


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
