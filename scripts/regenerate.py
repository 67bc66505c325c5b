"""Bring up to date all that is generated: docs/cli.md, docs/sdk.md and the pinned surface."""

import argparse
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
sys.path.append(str(PROJECT / "tests"))


def main():
    import cli_page
    import fixtures
    import sdk_page
    from promise import surface

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--unreleased",
        action="store_true",
        help="also accept removals, and remake the newest fixtures: only for what no release has promised",
    )
    is_unreleased = parser.parse_args().unreleased

    for page, text in (("cli.md", cli_page.text()), ("sdk.md", sdk_page.text())):
        (PROJECT / "docs" / page).write_text(text, encoding="utf-8", newline="\n")
    now, pinned = surface.current(), surface.PINNED.read_text(encoding="utf-8")
    if (broken := surface.missing_from(now, pinned)) and not is_unreleased:
        sys.exit("\n  ".join(["These were promised, and are changed or gone. Put them back:", *broken]))
    surface.PINNED.write_text(now, encoding="utf-8", newline="\n")
    print(f"The surface has {len(surface.missing_from(pinned, now))} lines more and {len(broken)} fewer.")
    if is_unreleased:
        fixtures.make()
        print("The fixtures are new.")


if __name__ == "__main__":
    main()
