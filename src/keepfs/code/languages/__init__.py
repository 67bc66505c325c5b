"""The languages whose files are hashed from their syntax. Each is loaded when it is first needed."""

from __future__ import annotations

import os
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keepfs.code.languages.base import Language

# Adding a suffix here changes the stored hashes of its files from `f1:` to `t1:`.
_BY_SUFFIX = {
    **dict.fromkeys((".py", ".pyi", ".pyw"), "python.Python"),
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), "javascript.JavaScript"),
    **dict.fromkeys((".ts", ".mts", ".cts"), "javascript.TypeScript"),
    ".tsx": "javascript.Tsx",
    ".go": "go.Go",
    ".rs": "rust.Rust",
    ".java": "java.Java",
}


def is_supported(file_name: str) -> bool:
    return _suffix(file_name) in _BY_SUFFIX


def language_of(file_name: str) -> Language | None:
    return _load(_BY_SUFFIX[_suffix(file_name)]) if is_supported(file_name) else None


def _suffix(file_name: str) -> str:
    return os.path.splitext(file_name)[1].lower()


@cache
def _load(name: str) -> Language:
    module, _, class_name = name.partition(".")
    language: Language = getattr(import_module(f"{__name__}.{module}"), class_name)()
    return language
