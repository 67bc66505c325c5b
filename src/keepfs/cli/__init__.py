"""The `keepfs` command. It parses, calls `Memory` and prints, and holds no rule of its own."""

import gc


def main(argv: list[str] | None = None) -> int:
    # Start-up makes many objects and no garbage, so collecting during it and at exit is wasted time.
    gc.disable()
    from keepfs.cli import app

    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    return app.main(argv)
