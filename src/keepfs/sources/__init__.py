"""Bring in content from elsewhere: once with `import_path`, or repeatedly with `Connectors`.

A connector is a class whose `read(run)` yields `Item`, `Gone`, `Skipped` and `Checkpoint`. See docs/connectors.md.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from keepfs.model.offers import Report
    from keepfs.sources.connectors.contract import Checkpoint, Connector, Gone, Item, Run, Skipped
    from keepfs.sources.connectors.manager import Connectors
    from keepfs.sources.importer import import_path
else:

    def __getattr__(name: str) -> object:
        # Each name is imported on first use, so that a command loads only the part that it needs.
        if name not in __all__:
            raise AttributeError(f"module 'keepfs.sources' has no attribute {name!r}")
        homes = {
            "Report": "model.offers",
            "Connectors": "sources.connectors.manager",
            "import_path": "sources.importer",
        }
        return getattr(__import__(f"keepfs.{homes.get(name, 'sources.connectors.contract')}", fromlist=[name]), name)


__all__ = ["Checkpoint", "Connector", "Connectors", "Gone", "Item", "Report", "Run", "Skipped", "import_path"]
