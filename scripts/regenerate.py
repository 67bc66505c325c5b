"""Bring the reference pages, the plugin and the TypeScript types up to date, and pin what the docs show as promised."""

import argparse
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
sys.path.append(str(PROJECT / "tests"))


def main():
    import claude_plugin
    import cli_page
    import fixtures
    import sdk_page
    import typescript_types
    from promise import pin, surface

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--fixtures",
        action="store_true",
        help="also remake the newest samples of the stored formats: only while no release has written those formats",
    )
    options = parser.parse_args()

    for page, text in (("cli.md", cli_page.text()), ("sdk.md", sdk_page.text())):
        (PROJECT / "docs" / page).write_text(text, encoding="utf-8", newline="\n")

    for name, text in (claude_plugin.files() | {typescript_types.PATH: typescript_types.text()}).items():
        (PROJECT / name).parent.mkdir(parents=True, exist_ok=True)
        (PROJECT / name).write_text(text, encoding="utf-8", newline="\n")

    pinned = pin.read()
    added, broken = set(), set()
    for title, promises in pinned.items():
        offered, shown = surface.survey(title)
        added |= shown - promises
        broken |= promises - offered
        promises.update(shown)
    if broken:
        sys.exit(pin.breach(broken))
    pin.write(pinned)
    print(f"New promises: {len(added)}.")

    if options.fixtures:
        fixtures.make()
        print("The fixtures are new.")


if __name__ == "__main__":
    main()
