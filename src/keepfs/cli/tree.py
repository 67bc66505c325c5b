"""`ls`, `cat` and `write`, which reach the memory tree without a mount."""

from __future__ import annotations

import posixpath
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from keepfs.alibaba import options as alibaba
from keepfs.cli.console import printable_lines
from keepfs.cli.invocation import Invocation, declare
from keepfs.errors import InvalidInputError, NotFoundError
from keepfs.model.times import local_minute
from keepfs.text.quotes import printable
from keepfs.tree.nodes import Folder, Info
from keepfs.tree.tree import Tree

_REMOTE_FLAGS = ("env", "endpoint", "workspace", "project", "access_key_id", "access_key_secret")
_PIPE_IT = "Pipe the text in, as in `echo TEXT | keepfs write PATH`."


def add_backend(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--backend", choices=("local", "agentloop"), help="who keeps /stores (local; agentloop with any of its options)"
    )
    alibaba.declare(parser)


def is_remote(options: Namespace) -> bool:
    """Whether the options choose Alibaba Cloud, by --backend or by giving one of its options."""
    has_flags = any(getattr(options, name) is not None for name in _REMOTE_FLAGS)
    if has_flags and options.backend == "local":
        raise InvalidInputError("An option of --backend agentloop was given with --backend local. Leave one out.")
    return has_flags or options.backend == "agentloop"


def _tree(call: Invocation) -> Tree:
    return Tree.remote(alibaba.connect(call.options)) if is_remote(call.options) else Tree.local(call.memory)


def declare_ls(parser: ArgumentParser) -> None:
    declare(parser, ls, "keepfs ls", "keepfs ls -l /memory/shared", "keepfs ls /stores/default/memories")
    parser.add_argument("path", nargs="?", default="/", metavar="PATH", help="a folder of the tree (/)")
    parser.add_argument("-l", "--long", action="store_true", help="with sizes and times")
    add_backend(parser)


def ls(call: Invocation) -> None:
    tree = _tree(call)
    path = call.options.path
    is_long = call.options.long
    node = tree.at(path)
    node.info()  # raises if there is no such path
    folder = path if isinstance(node, Folder) else ""
    listing = node.list() if isinstance(node, Folder) else {path: False}  # a file is listed under its own path
    infos: dict[str, Info] = {}
    for name, is_folder in sorted(listing.items()):
        with suppress(NotFoundError):  # it has gone since it was listed
            infos[name] = tree.at(posixpath.join(folder, name)).info() if is_long else Info(is_folder=is_folder)

    def line(name: str, info: Info) -> str:
        time = local_minute(info.modified) if info.modified else ""
        shown = f"{printable(name)}/" if info.is_folder else printable(name)
        return f"{info.size:>8}  {time:<16}  {shown}" if is_long else shown

    entries = [
        {"name": name, "type": "folder" if info.is_folder else "file"}
        | ({"size": info.size, "modified": info.modified} if is_long else {})
        for name, info in infos.items()
    ]
    call.console.result({"entries": entries}, lambda: "\n".join(map(line, infos, infos.values())))


def declare_cat(parser: ArgumentParser) -> None:
    declare(
        parser,
        cat,
        "keepfs cat /_help.txt",
        "keepfs cat /memory/shared/plan.md:history",
        'keepfs cat "/stores/default/search/which database.txt"',
    )
    parser.add_argument("path", metavar="PATH", help="a file of the tree")
    add_backend(parser)


def cat(call: Invocation) -> None:
    text = _tree(call).file(call.options.path).read()
    if call.console.as_json:
        call.console.result({"text": text})
    else:
        sys.stdout.write(printable_lines(text) if call.console.is_terminal else text)


def declare_write(parser: ArgumentParser) -> None:
    declare(
        parser,
        write,
        'echo "Ship on Friday." | keepfs write /memory/shared/plan.md',
        'echo "The user prefers dark mode." | keepfs write /stores/default/_add.txt',
        "keepfs write /stores/notes/     # a final slash makes a folder or a store",
    )
    parser.add_argument("path", metavar="PATH", help="a file of the tree; a note's folders are made as needed")
    parser.add_argument("-a", "--append", action="store_true", help="add to the file, as >> does")
    parser.set_defaults(advice_on_extra_words=_PIPE_IT)
    add_backend(parser)


def write(call: Invocation) -> None:
    tree = _tree(call)
    path = call.options.path
    remark = None
    if path.endswith("/"):
        tree.at(path).make_folder()
    else:
        file = tree.file(path)
        file.check("")  # refuse a path that cannot be written before waiting for standard input
        text = call.text("-")
        if not text.strip():
            raise InvalidInputError(f"The text is empty. {_PIPE_IT}")
        if remark := file.write(text, append=call.options.append):
            call.console.warn(remark)
    call.console.result({"written": path} | ({"remark": remark} if remark else {}))
