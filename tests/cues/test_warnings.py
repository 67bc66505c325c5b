"""Which commands and edits a text warns of."""

import random

import pytest

from keepfs.cues import shell, warnings

SNAPSHOTS = "Never run TRYCMD=overwrite cargo test: it rewrites every snapshot."
FORCE = "Do not use `git push --force`; use `git push --force-with-lease` instead."
RM = "Never run `rm -rf build`, it holds the only copy of the keys."
PNPM = "Use pnpm, not npm."
BARE = "Don't run `pytest` directly. Run `uv run pytest`."

# Each text, the command lines that it warns of, and some that it does not.
COMMANDS = {
    SNAPSHOTS: (
        [
            "TRYCMD=overwrite cargo test",
            "cd cli && env RUST_LOG=1 TRYCMD=overwrite cargo +nightly test --all | tail",
            "export TRYCMD=overwrite; cargo test",
            "$env:TRYCMD = 'overwrite'; cargo.exe test",
        ],
        ["cargo test", "cargo build", "TRYCMD=dump cargo test", "echo 'TRYCMD=overwrite cargo test'"],
    ),
    FORCE: (
        [
            "git push origin main --force",
            "git -C api push -f",
            "sudo -u ci /usr/bin/git push --force",
            "bash -lc 'git fetch && git push --force'",
            "if true; then git push \\\n --force; fi",
            'echo "$(git push --force)"',
            "& 'C:\\Program Files\\Git\\git.exe' push --force",
            "sh <<EOF\ngit push -f\nEOF",
            'pwsh -Command "git push --force"',
            "(git push -f) 2>&1 >log",
        ],
        [
            "git push",
            "git push --force-with-lease",
            "git commit -m 'never git push --force'",
            "ls # git push --force",
            "git push && rm --force x",
            "git stash push --force",
            "grep -r 'git push --force' docs",
            "git commit -m \"$(cat <<'EOF'\nDon't do this:\ngit push --force\nEOF\n)\"",
            "cat > a.sh <<EOF\ngit push -f\nEOF",
        ],
    ),
    RM: (["rm -fr ./build/", "rm -r -f dist build", "Remove-Item build -Recurse -Force"], ["rm -rf dist", "rm build"]),
    PNPM: (["npm install", "npm run build"], ["pnpm install", "which npm"]),
    BARE: (["pytest -x", ".venv/bin/pytest"], ["uv run pytest -x"]),
    "Never run `prisma migrate reset`.": (["npx -y prisma migrate reset"], ["npx prisma migrate dev"]),
    "Never run npm run deploy from a laptop.": (["npm run deploy -- --prod"], ["npm run build", "npm test"]),
    "Never use `sudo pip install`.": (["sudo pip install x"], ["pip install x", "sudo ls"]),
    "Never use --no-verify.": (["git commit --no-verify -m x"], ["git commit -m x", "head -n 3 x"]),
    "Never force-push to main.": (["git push -f origin main"], ["git push origin main", "git push -f origin topic"]),
    "Never run `npm install` without `--ignore-scripts`.": (["npm install"], ["npm install --ignore-scripts"]),
    "Never commit without running `make lint`.": ([], ["make lint"]),
    "Run `make gen` before `go build`.": (["go build ./..."], ["make gen"]),
    "Use `uv add` instead of `pip install <package>`.": (["python3 -m pip install x", "pip3 install x"], ["uv add x"]),
    "## Forbidden\n- `git stash` - hides others' work\n\n## Safe\n- `git status`": (["git stash"], ["git status"]),
    "Avoid these:\n- `git stash`\n- `git reset --hard`": (["git reset --hard HEAD"], ["git reset HEAD"]),
    "`make test-full` is deprecated. Use `make test`.": (["make -j4 test-full"], ["make test"]),
    "Don't make changes to the API, and never touch the lock file.": ([], ["make", "make test", "touch x"]),
    "Run the tests with `cargo test`, so that CI does not fail.": ([], ["cargo test"]),
    "If `npm test` does not start, reinstall.": ([], ["npm test"]),
    "Führe niemals terraform destroy aus, nimm terraform plan.": (["terraform destroy"], ["terraform plan"]),
    "Nunca ejecutes npm publish en este repositorio.": (["npm publish --tag x"], ["npm test"]),
    "N'utilisez pas `yarn`, mais `pnpm`.": (["yarn add x"], ["pnpm add x"]),
    "Никогда не запускай `docker compose down -v`.": (["docker compose down -v"], ["docker compose down"]),
    "禁止使用git push --force，请使用git pull。": (["git push --force"], ["git pull", "git push"]),
    "`make clean`は実行しないでください。`make test`を使う。": (["make clean"], ["make test"]),
}

EDITS = {
    "Do not manually modify `docs/sdk/**`: a bot writes it.": (["docs/sdk/a/b.md"], ["docs/guide.md"]),
    "src/schema.ts is generated from api.yaml. Never edit it.": (["src/schema.ts"], ["api.yaml", "lib/schema.ts"]),
    "Never edit package-lock.json or `*.snap` by hand; change package.json.": (
        ["web/package-lock.json", "tests/a.snap"],
        ["package.json"],
    ),
    "When you change `api.proto`, run the generator.": (["proto/api.proto"], ["api.py"]),
    "Never import from `src/legacy/`.": ([], ["src/legacy/a.py"]),
    "The limits are in `src/limits.py`.": ([], ["src/limits.py"]),
    "`vendor/` 目录不要修改。": (["vendor/a.go"], ["main.go"]),
}


def cases(table):
    return [(text, each, bool(not at)) for text, lists in table.items() for at in (0, 1) for each in lists[at]]


@pytest.mark.parametrize(("text", "line", "is_warned"), cases(COMMANDS))
def test_commands(text, line, is_warned):
    assert bool(warnings.of_command(text, shell.parse(line), is_rule=False)) == is_warned


@pytest.mark.parametrize(("text", "file", "is_warned"), cases(EDITS))
def test_edits(text, file, is_warned):
    assert warnings.of_edit(text, file, is_rule=False, is_about_it=False) == is_warned


def test_a_constraint_in_a_language_with_no_known_negation_warns_of_what_it_names():
    text, commands = "Usiwahi kuendesha `terraform destroy` hapa.", shell.parse("terraform destroy")
    assert [bool(warnings.of_command(text, commands, is_rule=is_rule)) for is_rule in (True, False)] == [True, False]


def test_a_marked_text_needs_no_negation_and_still_spares_what_it_advises():
    def asks(text, line):
        return bool(warnings.of_command(text, shell.parse(line), is_rule=True, is_marked=True))

    assert asks("Get Ann's sign-off for terraform apply.", "terraform apply -auto-approve")
    assert (asks(FORCE, "git push -f"), asks(FORCE, "git push --force-with-lease")) == (True, False)


def test_any_line_and_any_text_can_be_read():
    pieces = [
        *"'\"`\\$(){}<>|&;#=*-\n 　é",
        "<<EOF",
        "EOF",
        "$(",
        "sudo",
        "bash -c",
        "git",
        "push",
        "never",
        "cd",
        "@'",
    ]
    rng = random.Random(7)
    for _ in range(1500):
        line, text = ("".join(rng.choice(pieces) + rng.choice(["", " "]) for _ in range(14)) for _ in range(2))
        for is_powershell in (False, True):
            commands = shell.parse(f"git push\n{line}", powershell=is_powershell)
            assert commands[0].name == "git push"
            warnings.of_command(text, commands, is_rule=True)
        warnings.of_edit(text, "git/push", is_rule=True, is_about_it=True)
    assert len(shell.parse("$(" * 50_000 + "a;" * 50_000)) <= 200
