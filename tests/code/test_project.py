import pytest

from keepfs.code import project
from keepfs.code.hashes import hash_code
from keepfs.code.paths import resolve_inside
from keepfs.code.project import find_moved

SOURCE = "def login():\n    return 1\n"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


def write(root, path, text=SOURCE):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text)


def link(path, target):
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("symbolic links are not allowed here")


def search(root, file="src/auth.py", symbol="login"):
    return find_moved(str(root), file, symbol, hash_code(file, SOURCE.encode(), symbol))


@pytest.mark.parametrize("file", ["a.py", "./src/a.py", "src/../a.py", ".github/ci.yml", "..a"])
def test_inside(root, file):
    assert resolve_inside(str(root), file) == str((root / file).resolve())


@pytest.mark.parametrize(
    "file",
    ["", ".", "/a", "../a", "../project/a", "a/../../b", "a\\b", "C:a", "a\0", ".git/config", "a/.GIT./b", ".keepfs/a"],
)
def test_not_inside(root, file):
    assert resolve_inside(str(root), file) is None


def test_links_count_by_where_they_lead(root):
    link(root / "up", root.parent)
    link(root / "hidden", root / ".git")
    link(root / "loop", root / "loop")
    link(root / "alias.py", root / "a.py")
    for file in ("up/a.py", "hidden/config", "loop/../up/a.py"):
        assert resolve_inside(str(root), file) is None
    assert resolve_inside(str(root), "alias.py") == str(root / "a.py")


@pytest.mark.parametrize("symbol", ["login", None])
@pytest.mark.parametrize("path", ["lib/auth.py", "src/session.py", "a/b/c.pyi"])
def test_a_moved_file_is_found(root, path, symbol):
    write(root, "other/auth.py", "def login():\n    return 2\n")
    write(root, path, "# Moved.\n" + SOURCE)
    assert search(root, symbol=symbol) == path


def test_the_same_name_is_preferred(root):
    write(root, "far/away/auth.py")
    write(root, "src/copy.py")
    assert search(root) == "far/away/auth.py"


def test_a_hidden_folder_is_searched_if_the_file_was_in_it(root):
    write(root, ".github/b.yml")
    assert search(root, ".github/a.yml", None) == ".github/b.yml"


def test_copies_that_are_not_the_projects_own_are_skipped(root):
    write(root, ".gitignore", "generated/\n/docs/site\n")
    write(root, "env/pyvenv.cfg", "")
    for folder in ("node_modules/a", ".venv", "env", "a/generated", "docs/site"):
        write(root, f"{folder}/auth.py")
    assert search(root) is None


def test_links_are_not_followed(root):
    write(root.parent, "outside/auth.py")
    link(root / "folder", root.parent / "outside")
    link(root / "auth.py", root.parent / "outside/auth.py")
    assert search(root) is None


@pytest.mark.parametrize("limit", ["MAX_LISTED_ENTRIES", "MAX_READ_FILES", "MAX_READ_BYTES", "MAX_SEARCH_PARSED_BYTES"])
def test_the_search_is_bounded(root, monkeypatch, limit):
    write(root, "auth.py", "login = 2\n")
    write(root, "lib/moved.py")
    assert search(root) == "lib/moved.py"
    monkeypatch.setattr(project, limit, 1)
    assert search(root) is None
