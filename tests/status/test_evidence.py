"""A memory is stale when the project no longer bears it out, and not before."""

import os
import re
import subprocess
import sys
import time

import pytest
from support import TOKEN, Command, commit, files_holding, git

from keepfs.memory.evidence import derive_some

LIMITS = "MAX_UPLOAD = 35\nRETRY_DELAY_MS = 30_000\nLOG_LEVEL = 'info'\nUSE_CACHE = True\n"
PACKAGE = (
    '{\n"scripts": {\n  "lint": "eslint ."\n},\n"dependencies": {\n  "left-pad": "^1.3.0",\n  "react": "^18.2.0"\n}}\n'
)
CLIENT = "def old_client():\n    return None\n"
FILES = {"src/limits.py": LIMITS, "src/client.py": CLIENT, "package.json": PACKAGE, "CHANGELOG.md": "# Log\n"}
CAPPED = "Uploads are capped at 35 MB by MAX_UPLOAD."


def put(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).unlink() if text is None else (root / name).write_text(text)


def limits(old, new):
    return {"src/limits.py": LIMITS.replace(old, new)}


def package(old, new):
    return {"package.json": PACKAGE.replace(old, new)}


def as_an_earlier_keepfs_wrote_it(root, saved):
    file = root / saved.path
    file.write_text(re.sub(r"code_evidence: .*\n", "", file.read_text()))
    return file


@pytest.fixture
def project(root):
    put(root, FILES)
    git(root, "init")
    commit(root)
    return root


@pytest.mark.parametrize(
    ("text", "edit", "reason"),
    [
        (CAPPED, limits("35", "50"), "`MAX_UPLOAD` was 35 and is 50"),
        ("The maximum upload is thirty-five megabytes.", limits("35", "50"), "was 35 and is 50"),
        ("The retry delay is 30 seconds.", limits("30_000", "5_000"), "was 30000 and is 5000"),
        ("The log level is info.", limits("info", "debug"), "was info and is debug"),
        ("USE_CACHE is on.", limits("True", "False"), "was True and is False"),
        ("USE_CACHE is on.", limits("USE_CACHE = True", "USUAL = False\nUSE_CACHE = USUAL"), "was True and is USUAL"),
        ("Lint with `npm run lint`, which is eslint.", package('"lint": "eslint ."', ""), "in package.json, not yet"),
        (CAPPED, limits("MAX_UPLOAD = 35", "# MAX_UPLOAD = 35"), "`MAX_UPLOAD` is gone"),
        (CAPPED, limits("MAX_UPLOAD = 35", "") | {"tests/test_it.py": "MAX_UPLOAD = 35\n"}, "`MAX_UPLOAD` is gone"),
        (CAPPED, limits("MAX_UPLOAD = 35", "") | {"lib/caps.py": "MAX_UPLOAD = 50\n"}, "lib/caps.py, `MAX_UPLOAD` was"),
        ("We are on React 18.", package("18.2.0", "19.0.0"), "`react` was 18 and is 19.0.0"),
        ("Strings are padded with left-pad.", package("left-pad", "pad"), "`left-pad` is gone from package.json"),
        ("`npm run lint` runs eslint.", package("eslint", "biome"), "`eslint` is no longer in package.json#lint"),
        ("Every fix needs an entry in CHANGELOG.md.", {"CHANGELOG.md": None}, "CHANGELOG.md is gone"),
        ("`old_client` is in src/client.py.", {"src/client.py": "\n", "src/net.py": CLIENT}, "src/client.py"),
    ],
)
@pytest.mark.slow
def test_what_fails_is_named(memory, project, text, edit, reason):
    saved = memory.remember(text)
    assert memory.show(saved.id).status.drift == "none"
    put(project, edit)
    (stale,) = memory.check().stale
    assert reason in stale.banners[0]
    put(project, {name: FILES.get(name) for name in edit})
    assert memory.show(saved.id).status.drift == "none"


@pytest.mark.parametrize(
    ("text", "options", "edit"),
    [
        ("Every fix needs an entry in CHANGELOG.md.", {}, {"CHANGELOG.md": "# Log\n- A fix\n"}),
        (CAPPED, {}, limits("MAX_UPLOAD = 35", "") | {"lib/caps.py": "MAX_UPLOAD = 35\n"}),
        (CAPPED, {}, limits("MAX_UPLOAD = 35", "USUAL = 35\nMAX_UPLOAD = env('CAP', USUAL)")),
        (CAPPED, {}, limits("MAX_UPLOAD = 35", "MAX_UPLOAD: int = 35  # was 20")),
        ("The retry delay is 30 seconds.", {}, limits("RETRY_DELAY_MS = 30_000", "RETRY_DELAY = 30")),
        ("USE_CACHE is on.", {}, limits("USE_CACHE = True", "USUAL = True\nUSE_CACHE = USUAL")),
        ("The log level is info.", {}, limits("'info'", "levels.USUAL") | {"src/levels.py": "USUAL = 'info'\n"}),
        ("We are on React 18.", {}, package("18.2.0", "18.3.1")),
        ("Never use `old_client`.", {}, {"src/client.py": None}),
        ("We replaced old_client with a pool.", {}, {"src/client.py": None}),
        ("The team has 35 people.", {}, limits("35", "50")),
        (CAPPED, {"kind": "episode"}, limits("35", "50")),
        (CAPPED, {"kind": "goal"}, limits("35", "50")),
        (CAPPED, {"user": "ann"}, limits("35", "50")),
        (CAPPED, {"channel": "external"}, limits("35", "50")),
    ],
)
@pytest.mark.slow
def test_no_false_alarm(memory, project, text, options, edit):
    saved = memory.remember(text, **options)
    put(project, edit)
    assert memory.check().stale == ()
    assert memory.show(saved.id).status.drift == "none"


def test_a_version_is_found_behind_its_v(memory, project):
    put(project, {"go.mod": "require (\n\tgithub.com/spf13/pflag v1.0.3\n)\n"})
    saved = memory.remember("We pin pflag at v1.0.3.")
    put(project, {"go.mod": "require github.com/spf13/pflag v1.0.9\n"})
    assert "`pflag` was 1.0.3 and is 1.0.9" in memory.show(saved.id).banners[0]


def test_a_symbol_in_a_package_called_doc_gives_evidence(memory, project):
    put(project, {"doc/util.py": "def wrap_line(s):\n    return s[:60]\n"})
    saved = memory.remember("`wrap_line` in doc/util.py cuts at 60 characters.")
    put(project, {"doc/util.py": "def wrap_line(s):\n    return s[:80]\n"})
    assert "was 60 and is 80" in memory.show(saved.id).banners[0]


def test_a_personal_memory_is_not_about_this_project(project, keepfs):
    saved = keepfs.json("remember", CAPPED, "--personal")
    put(project, limits("35", "50"))
    assert keepfs.json("verify", "--check", saved["id"])["stale"] == []


def test_changed_is_a_note_that_fails_a_check_only_if_asked(memory, project, keepfs):
    saved = memory.remember("The client may be missing.", anchors="src/client.py#old_client")
    (fresh,) = memory.recall("client")
    put(project, {"src/client.py": CLIENT.replace("None", "False")})
    commit(project)
    (hit,) = memory.recall("client")
    since = git(project, "rev-parse", "HEAD")[:7]
    assert hit.banners == (f"Note: src/client.py#old_client has changed, since {since}.",)
    assert (hit.status.drift, hit.score) == ("changed", pytest.approx(fresh.score))
    found = keepfs.json("verify", "--check")
    assert (found["stale"], [entry["id"] for entry in found["changed"]]) == ([], [saved.id])
    keepfs("verify", "--check", "--changed", status=1)
    assert memory.verify(saved.id)[0].status.drift == "none"


def test_a_symbol_that_moves_to_another_file_is_only_changed(memory, project):
    saved = memory.remember("The client may be missing.", anchors="src/client.py#old_client")
    put(project, {"src/client.py": "import net\n", "src/net.py": CLIENT})
    assert memory.show(saved.id).banners[0].startswith("Note: src/client.py#old_client has moved to src/net.py")


def test_a_shallow_clone_with_no_cache_gives_the_same_verdict(memory, project):
    saved = memory.remember(CAPPED)
    commit(project)
    put(project, limits("35", "50"))
    commit(project)
    since = git(project, "rev-parse", "HEAD")[:7]
    put(project, limits("35", "50") | {"src/client.py": "\n"})
    commit(project)
    assert memory.show(saved.id).drift_reason == f"in src/limits.py, `MAX_UPLOAD` was 35 and is 50, since {since}"
    git(project.parent, "clone", "--depth=1", project.as_uri(), "ci")
    (stale,) = Command(project.parent / "ci").json("verify", "--check", status=1)["stale"]
    assert "was 35 and is 50" in stale["banners"][0]


@pytest.mark.parametrize("committed", ["first", "with the change", "never"])
@pytest.mark.slow
def test_an_older_memory_gets_its_evidence_from_git(root, project, keepfs, committed):
    saved = keepfs.json("remember", CAPPED)
    file = root / saved["path"]
    file.write_text(before := re.sub(r"code_evidence: .*\n", "", file.read_text()))
    if committed == "first":
        commit(project)
    put(project, limits("35", "50"))
    git(project, "add", "src" if committed == "never" else ".")
    git(project, "commit", "-m", "raise")
    assert "was 35 and is 50" in keepfs("recall", "uploads").stdout
    keepfs("verify", "--check", status=1)
    assert file.read_text() == before


def test_a_shallow_clone_says_that_it_cannot_check_an_older_memory(memory, project):
    as_an_earlier_keepfs_wrote_it(project, memory.remember(CAPPED))
    commit(project)
    put(project, limits("35", "50"))
    commit(project)
    git(project.parent, "clone", "--depth=1", project.as_uri(), "ci")
    in_ci = Command(project.parent / "ci")
    assert "--unshallow" in in_ci("verify", "--check").stderr
    git(project.parent / "ci", "fetch", "--unshallow")
    assert "was 35 and is 50" in in_ci("verify", "--check", status=1).stdout


def test_with_no_history_the_hash_proves_an_older_value(root, memory):
    put(root, {"fee.py": "def fee(total):\n    return 0 if total >= 40 else 5\n"})
    saved = memory.remember("Delivery is free from 40 euros.", anchors="fee.py#fee")
    as_an_earlier_keepfs_wrote_it(root, saved)
    put(root, {"fee.py": "def fee(total):\n    return 0 if total >= 60 else 5\n"})
    assert "was 40 and is 60" in memory.show(saved.id).banners[0]


def test_a_hook_sees_what_was_derived_ahead_of_time(memory, project, clock):
    saved = memory.remember("We are on React 18.")
    as_an_earlier_keepfs_wrote_it(project, saved)
    memory.list()
    while derive_some(memory._runtime):
        pass
    put(project, package("18.2.0", "19.0.0"))
    memory.hooks.spare_git()
    assert [entry.id for entry in memory.hooks.stale_since(clock.now.replace(year=2000))] == [saved.id]


def test_a_memory_that_came_before_its_code_is_checked_once_both_are_committed(memory, project):
    saved = memory.remember("Pages have 20 rows, by PAGE_ROWS.")
    assert memory.check().stale == ()
    put(project, {"src/pages.py": "PAGE_ROWS = 20\n"})
    commit(project)
    put(project, {"src/pages.py": "PAGE_ROWS = 25\n"})
    assert [entry.id for entry in memory.check().stale] == [saved.id]


def test_evidence_does_not_outlive_its_text(memory, project):
    file = project / memory.remember(CAPPED).path
    put(project, limits("35", "50"))
    file.write_text(file.read_text().replace("at 35 MB", "at 50 MB"))
    assert memory.check().stale == ()


def test_details_keep_a_memory_stale_and_a_correction_has_its_own_evidence(memory, project):
    saved = memory.remember(CAPPED)
    put(project, limits("35", "50"))
    tagged = memory.update(saved.id, tags=["uploads"])
    assert memory.show(tagged.id).status.drift == "stale"
    corrected = memory.update(tagged.id, CAPPED.replace("35", "50"))
    assert memory.check().stale == ()
    put(project, limits("35", "70"))
    assert "was 50 and is 70" in memory.show(corrected.id).banners[0]


def test_a_rule_for_one_package_is_checked_in_that_package(memory, project):
    manifest = '{"devDependencies": {\n  "jest": "^29.0.0"\n}}\n'
    put(project, {"api/package.json": manifest, "web/package.json": manifest})
    saved = memory.remember("Tests run with jest.", applies_to="web")
    put(project, {"api/package.json": "{}\n"})
    assert memory.check().stale == ()
    put(project, {"api/package.json": manifest, "web/package.json": manifest.replace("jest", "vitest")})
    assert "`jest` is gone from web/package.json" in memory.show(saved.id).banners[0]


def test_nothing_secret_or_ignored_reaches_a_file_or_a_banner(memory, project, shared):
    put(project, {".gitignore": "local.toml\n", "local.toml": "door_code = 4711\n", ".env": "DOOR_CODE=4711\n"})
    assert memory.show(memory.remember("The door_code has been 4711.").id).code_evidence[1:] == ()
    put(project, {"ci.yml": "deploy_token: unset\n"})
    saved = memory.remember("`deploy_token` is unset.")
    put(project, {"ci.yml": f"deploy_token: {TOKEN}\n"})
    assert "is no longer unset" in memory.show(saved.id).banners[0]
    assert not files_holding(TOKEN, project / ".keepfs")
    # A file that git has come to ignore is still compared, but not quoted.
    capped = memory.remember(CAPPED)
    put(project, limits("35", "50") | {".gitignore": "limits.py\n"})
    git(project, "rm", "--cached", "-f", "src/limits.py")
    assert "`MAX_UPLOAD` is no longer 35" in memory.show(capped.id).banners[0]


def test_a_purge_takes_the_evidence_out_of_the_caches(memory, project, home):
    put(project, {"src/odd.py": "ZEBULON_LIMIT = 7\n"})
    saved = memory.remember("ZEBULON_LIMIT guards the door.")
    memory.check()
    assert files_holding("ZEBULON_LIMIT", home)
    memory.purge(saved.id)
    assert not files_holding("ZEBULON_LIMIT", home, project / ".keepfs")


@pytest.mark.slow
def test_in_a_large_project_verify_finds_what_the_write_had_no_time_for(memory, project):
    put(project, {f"gen/{number}.c": "int x;\n" for number in range(1600)} | {"a/b/c.py": "QUEUE_DEPTH = 64\n"})
    commit(project)
    saved = memory.remember("QUEUE_DEPTH is 64.")
    assert memory.show(saved.id).code_evidence[0].endswith("partial")
    commit(project)
    put(project, {"a/b/c.py": "DEPTH = 1\n"})
    assert "`QUEUE_DEPTH` is gone from a/b/c.py" in memory.check().stale[0].banners[0]


def test_a_new_process_reads_no_code_while_the_files_are_unchanged(project, keepfs):
    os.utime(project / "src/limits.py", (time.time() - 60,) * 2)
    keepfs("remember", CAPPED)
    keepfs.recall("uploads")
    script = (
        "import sys; from keepfs import Memory; (hit,) = Memory.open().recall('uploads', mode='lexical')\n"
        "print(len(hit.code_evidence) > 1, 'keepfs.evidence' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=project, text=True) == "True False\n"
