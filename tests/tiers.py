"""The quick tier: `pytest --quick` runs the tests that need no service, no root and no optional library.

No list names its tests. A test is left out if it is marked `slow`, if it or a fixture calls `support.need`, or if its
file imports a library that the tier does not install.
"""

import re

import pytest
import support

# A file that imports one of these is left out even where it is installed, so that the tier is the same everywhere.
_OPTIONAL = ("agents", "anthropic", "huggingface_hub", "langgraph", "playwright", "keepfs.alibaba", "keepfs.frameworks")
_IMPORTS_ONE = re.compile(rf"^(from|import) ({'|'.join(_OPTIONAL)})\b", re.MULTILINE)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the fast tests that need no service, such as FUSE")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes more than about a second, so --quick leaves it out")
    support.is_quick_run = config.getoption("quick")


def pytest_ignore_collect(collection_path):
    is_test_file = collection_path.match("test_*.py")
    if support.is_quick_run and is_test_file and _IMPORTS_ONE.search(collection_path.read_text(encoding="utf-8")):
        return True
    return None  # False would overrule --ignore


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("slow"):
        support.need("more time than the quick tier has")


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report):
    """Counts what the tier leaves out as deselected, so that "skipped" still means that the machine lacks something."""
    if report.skipped and support.LEFT_OUT in str(report.longrepr):
        return "deselected", "", "LEFT OUT"
    return None
