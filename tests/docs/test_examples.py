import ast
import math
import re
import tomllib
from collections.abc import Mapping
from contextlib import closing, suppress
from importlib import import_module

import pytest
from docs.examples import PAGES, blocks, blocks_of, commands
from docs.reader import Reader
from support import PROJECT, need

from keepfs import InvalidInputError
from keepfs.cli.app import COMMANDS, command_parser, parse


def check_parses(arguments):
    """Raises InvalidInputError if the CLI would refuse these arguments. It runs nothing."""
    with suppress(SystemExit):  # a request for help
        options = parse(arguments)
        if hasattr(options, "arguments"):
            command = next(word for word in arguments if word in COMMANDS)
            actions = next(one.choices for one in command_parser(command)._actions if isinstance(one.choices, Mapping))
            usage = actions[options.action][1].split()
            least = sum(not word.startswith("[") for word in usage)
            most = math.inf if any("..." in word for word in usage) else len(usage)
            if not least <= len(options.arguments) <= most:
                raise InvalidInputError(f"{options.action} takes {' '.join(usage) or 'no arguments'}.")


@pytest.mark.parametrize("page", [page for page in PAGES if any(block.is_run for block in blocks(page))])
def test_the_examples_run(page, tmp_path):
    if page != "README.md":
        need("more time than the quick tier has")
    with closing(Reader(tmp_path)) as reader:
        for block in blocks(page):
            if block.is_run:
                reader.run(block)


def test_every_command_parses():
    found = [(block.place, arguments) for page in PAGES for block in blocks(page) for arguments in commands(block)]
    wrong = []
    for place, arguments in found:
        try:
            check_parses(arguments)
        except InvalidInputError as error:
            wrong.append(f"{place}: keepfs {' '.join(arguments)}: {error}")
    assert found
    assert wrong == []


def test_python_that_is_not_run_still_imports_what_exists():
    need("the frameworks, which the adapters import")
    for block in (block for page in PAGES for block in blocks(page) if block.language == "python" and block.excuse):
        for node in ast.walk(ast.parse(block.code, block.place)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("keepfs"):
                assert {alias.name for alias in node.names} <= {*import_module(node.module).__all__}, block.place


def test_every_extra_that_is_installed_exists():
    extras = tomllib.loads((PROJECT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    for path in (*PAGES.values(), PROJECT / "Dockerfile"):
        for named in re.findall(r"pipx? install [^\[\n`]*\[([a-z0-9,]+)\]", path.read_text(encoding="utf-8")):
            assert {*named.split(",")} <= {*extras, "extra"}, path.name


@pytest.mark.parametrize(
    "line",
    ["keepfs recal x", "echo a | keepfs remember - --colour red", "A=$(keepfs disk resize agent-7)", "A=b keepfs ui 1"],
)
def test_a_wrong_command_is_caught(line):
    (block,) = blocks_of(f"<!-- not run: it is wrong -->\n```sh\n{line}\n```", "page")
    (arguments,) = commands(block)
    assert not block.is_run
    with pytest.raises(InvalidInputError):
        check_parses(arguments)


def test_a_failing_example_is_caught(tmp_path):
    (block,) = blocks_of("<!-- not run: -->\n```sh\nkeepfs show zzzz && true  # no such id\ntrue\n```", "page")
    assert block.is_run
    with pytest.raises(AssertionError, match="page:2 failed"):
        Reader(tmp_path).run(block)
