"""People's documents keep their words and their sense: when they are cut, and wherever a memory of one is shortened."""

import cProfile
import pstats
import random
import re
from types import SimpleNamespace

import pytest
from sources.helpers import counts, one, said, write
from support import git

from keepfs.cli import render
from keepfs.model.reports import DURABLE
from keepfs.sources import import_path
from keepfs.sources.markdown import passages_of
from keepfs.text.outline import Span, outline_of
from keepfs.text.passages import beginning

FILLER = [f"Touch the crane at berth {number} while the tide is running out" for number in range(40)]
BULLETS = "".join(f"- {line}\n" for line in FILLER)
SENTENCES = " ".join(f"{line}." for line in FILLER)
# Each has a word that forbids, far above the last line, which it governs.
FORBIDDING = {
    "bold label": f"**VETO**\n{BULLETS}- zebra\n",
    "bare label": f"VETO\n\n{BULLETS}- zebra\n",
    "sentence": f"## Git\n\nVETO on all of these.\n\n{BULLETS}- zebra\n",
    "title": f"# VETO\n\n## Git\n\n{BULLETS}- zebra\n",
    "chinese": f"## 安全\n\n**VETO事项：**\n{BULLETS}- zebra\n",
    "over subsections": f"## Habits\n\nVETO on all of these.\n\n### Cranes\n\n{BULLETS}\n### Git\n\n{BULLETS}- zebra\n",
    "over the document": f"# Habits\n\nVETO on all of these.\n\n## Cranes\n\n{BULLETS}\n## Git\n\n- zebra is kept.\n",
    "outer item": "- VETO\n" + "".join(f"\t- {line}\n" for line in [*FILLER, "zebra"]),
    "flat item": f"- Dock.\n- VETO:\n{BULLETS}- zebra\n",
    "label over labels": f"**VETO**\n\n**Cranes**\n{BULLETS}\n**Git**\n{BULLETS}- zebra\n",
    "label over paragraphs": "**VETO**\n\n" + "".join(f"{line}.\n\n" for line in [*FILLER, "zebra"]),
    "line of a paragraph": f"Read this.\nVETO:\n{SENTENCES * 3} Ride the zebra.\n",
    "table": "| VETO | Why |\n|---|---|\n" + "".join(f"| {line} | no |\n" for line in [*FILLER, "zebra"]),
    "code": "**VETO**\n```sh\n" + "\n".join([*FILLER * 4, "zebra"]) + "\n```\n",
    "comment in code": "```sh\nmake\n# VETO\n" + "\n".join([*FILLER, "zebra"]) + "\n```\n",
    "remark after code": f"{SENTENCES}\n\n```sh\nzebra\n```\n\nVETO on that.\n",
    "callout": "> [!VETO]\n>\n" + "".join(f"> {line}.\n>\n" for line in [*FILLER, "zebra"]),
    "tag": f"<VETO>\n\n## Cranes\n\n{BULLETS}\n## Git\n\n{BULLETS}- zebra\n\n</VETO>\n",
    "next sentence": f"{SENTENCES} Ride the zebra. Except under a VETO. {SENTENCES}",
    "remark after a list": f"- zebra\n{BULLETS}\nHowever, there is a VETO on these.\n",
    "rule of an exception": f"{BULLETS}- VETO on a Friday\n- In that case, ride the zebra\n{BULLETS}",
    "end of the sentence": f"{SENTENCES} The zebra, {'and its foal, ' * 10}are under a VETO. {SENTENCES}",
}


def imported(memory, root, text, name="CLAUDE.md"):
    return import_path(memory, write(root, {name: text}) / name)


@pytest.mark.parametrize("text", FORBIDDING.values(), ids=FORBIDDING)
def test_a_line_is_never_shown_without_what_forbids_it(memory, root, text):
    imported(memory, root, text)
    shown = [one(memory, "zebra").text, memory.recall("zebra")[0].text]
    for budget in (90, 130, 200, 400):
        shown += [hit.text for hit in memory.recall("zebra", budget=budget)]
        shown.append(memory.context("zebra", budget=budget).text)
    shown = [text for text in shown if re.search("(?<!')zebra(?!')", text.partition("## Left out")[0])]
    assert len(shown) > 3
    assert [text for text in shown if "VETO" not in text] == []


@pytest.mark.parametrize("form", ["- {}\n", "{}.\n\n", "1. {}\n", "{}. "])
@pytest.mark.parametrize("opening", ["Except in CI", "**Ausnahme:** CI", "ただしCI", "但是CI", "(Кроме CI)"])
def test_an_exception_stays_with_its_rule_wherever_the_cut_would_fall(form, opening):
    for at in range(3, 30):
        lines = [*FILLER[:at], "Ride the zebra", opening, *FILLER[at:]]
        text = "".join(map(form.format, lines))
        end = text.index("zebra") + len("zebra")
        shown = [*passages_of(text), outline_of(text).excerpt(Span(end - 5, end)), beginning(text, end + 8)]
        assert [each for each in shown if "zebra" in each and opening not in each] == []


def test_a_page_of_the_core_keeps_its_lead_in_and_its_exceptions(memory, root):
    write(root, {".keepfs/core.md": "# Git\n\n**VETO**\n" + BULLETS.replace("\n", "\n- Except in CI\n")})
    seen, offset = [], 0
    while offset is not None:
        page = memory.context(section="core", offset=offset, budget=200)
        lines = re.findall("> - (.*)", page.text)
        assert ("VETO" in page.text, lines[-1]) == (True, "Except in CI")
        seen += lines
        offset = int(page.sections[0].expand.split()[5]) if page.sections[0].expand else None
    assert seen[::2] == FILLER


def test_a_listing_on_a_terminal_ends_no_sentence_early(memory):
    entry = memory.show(memory.remember(f"Running migrations {'on the old host ' * 8}is forbidden. {FILLER[0]}.").id)
    console = SimpleNamespace(is_terminal=True, width=80, paint=lambda text, _: text)
    lines = render.row(console, entry).split("\n")
    assert " ".join(" ".join(lines).split()).endswith("is forbidden. …")
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("## 禁止事項\n- 一覧ページでClaude APIを呼ぶ", "constraint"),
        ("Die Datei `.env` niemals einchecken.", "constraint"),
        ("Коммиты всегда пишем по-русски.", "constraint"),
        ("## 构建\n- 构建命令：`npm run build`", "reference"),
        ("The cache is not shared between the two hosts.", "reference"),
    ],
)
def test_a_rule_binds_in_other_languages_too(memory, root, text, kind):
    imported(memory, root, text)
    assert [entry.kind for entry in memory.list()] == [kind]


def test_an_include_reads_nothing_of_gits_or_the_stores(memory, root):
    git(root, "init")
    secret = memory.remember("Dear diary, the zebra left.", namespace="private")
    (root / "link.md").symlink_to(root / memory.show(secret.id).path)
    report = imported(memory, root, "Use tabs in every file.\n\n@.git/config\n@link.md\n")
    assert (counts(report), len(report.problems)) == ({"added": 1}, 2)


@pytest.mark.parametrize("after", ["**Do**\n", "Always:\n\n", "## Do\n"])
def test_a_lead_in_does_not_pass_to_the_next_block(after):
    (piece,) = [piece for piece in passages_of(f"**VETO**\n{BULLETS}\n{after}{BULLETS}- zebra\n") if "zebra" in piece]
    assert piece.strip("# ").startswith(after.strip("# \n"))


def test_a_long_text_of_marks_alone_has_an_excerpt(memory):
    memory.import_([{"text": ">\n" * 900, "tags": ["zebra"]}])
    assert memory.recall("zebra")[0].excerpt


def test_steps_and_code_stay_whole():
    steps = "".join(f"{number}. {line}\n" for number, line in enumerate(FILLER, 1))
    code = "```\n" + "\n".join(f"  {line}" for line in FILLER) + "\n```"
    assert passages_of(f"## A\n{steps}## B\n{code}") == [f"# A\n\n{steps.strip()}", f"# B\n\n{code}"]


def document(chance):
    """Random markdown, in which no word comes twice."""
    numbers = iter(range(10**9))

    def words(most):
        return " ".join(f"w{next(numbers)}x" for _ in range(chance.randint(1, most)))

    def block(depth):
        kind = chance.randrange(14 if depth < 3 else 11)
        if kind > 10:
            mark = ["- ", "1. ", "> "][kind - 11]
            inner = ("\n".join(block(depth + 1) for _ in range(chance.randint(1, 3))) for _ in range(3))
            return "\n".join(
                mark + each.replace("\n", "\n" + (mark if kind == 13 else " " * len(mark))) for each in inner
            )
        return [
            lambda: f"{'#' * chance.randint(1, 4)} {words(chance.choice([2, 6, 90]))}",
            lambda: f"{'#' * chance.randint(1, 3)} {words(2)}",
            lambda: f"{words(chance.choice([3, 30, 30, 1500]))}{chance.choice('.:。 ')}",
            lambda: f"**{words(2)}**",
            lambda: f"```{words(1)}\n{words(9)}\n\n# {words(4)}\n{chance.choice(['```', '```', ''])}",
            lambda: f"| {words(2)} | {words(1)} |\n|---|---|\n| {words(80)} | {words(80)} | {words(1)} |",
            lambda: chance.choice(["---", "===", "-", "<a>", "</a>", ">"]),
            lambda: f"[{words(1)}]: /{words(1)}",
            lambda: f"{words(1)}: {words(2)}",
            lambda: f"    {words(5)}",
            lambda: f"<div>{words(3)}</div>",
        ][kind]()

    return "".join(block(0) + chance.choice(["\n", "\n\n"]) for _ in range(chance.randint(1, 14)))


def test_every_word_is_in_some_piece():
    for seed in range(300):
        text = document(random.Random(seed))
        lost = set(re.findall(r"w\d+x", text)) - set(re.findall(r"w\d+x", " ".join(passages_of(text))))
        assert not lost, seed


def test_what_is_left_out_is_reported(memory, root):
    report = imported(memory, root, "Use Go. <!-- Use Perl. -->\n\n```\n<!-- kept -->\n```\n%% mine %%", "a.md")
    assert said(memory) == ["# a\n\nUse Go. \n\n```\n<!-- kept -->\n```"]
    assert [problem.message for problem in report.problems] == ["Its comments and hidden properties were left out."]


def test_deep_nesting_loses_neither_words_nor_later_headings():
    deep = "".join(f"{'  ' * depth}- w{depth}x\n" for depth in range(200))
    *pieces, last = passages_of(f"## A\n{deep}\n## B\nUse Go.")
    assert (len(set(re.findall(r"w\d+x", " ".join(pieces)))), last) == (200, "# B\n\nUse Go.")


@pytest.mark.parametrize("unit", ["It is a rule. ", "> # a\nb\n", "- ", "- a\n", "## a\n", "**a**\n\n", "<a>\n\n"])
def test_the_work_grows_with_the_size(unit):
    def calls(times):
        with cProfile.Profile() as profile:
            passages_of(unit * times)
        return pstats.Stats(profile).total_calls

    assert calls(1200) < 6 * calls(300) + 2000


def test_a_heading_may_be_a_rule_but_a_date_or_a_status_is_no_memory(memory, root):
    text = "# 4. 队列\n\n日期: 2024-03-02\n\n## 状态\n\n已废弃\n\n## 背景\n\n很慢。\n\n## 决定\n\n用数据库。"
    imported(memory, root, f"{text}\n\n## 绝对不要在迁移中使用 ORM\n", "0004.md")
    assert [text.removeprefix("# 4. 队列 (状态: 已废弃)") for text in said(memory)] == [
        "\n\n日期: 2024-03-02\n\n## 状态\n\n已废弃\n\n## 背景\n\n很慢。",
        " > 决定\n\n用数据库。",
        " > 绝对不要在迁移中使用 ORM",
    ]


def test_a_date_in_one_rule_does_not_end_its_section(memory, root):
    imported(memory, root, "- The pier is shut until 1 March 2031.\n- Never swim.")
    assert one(memory, "swim").valid_until is None


@pytest.mark.parametrize(
    ("name", "about", "scope"),
    [
        (".cursor/rules/a.mdc", "globs: *.{ts,tsx}, src/**/*.{js,ts}", ("*.{ts,tsx}", "src/**/*.{js,ts}")),
        (".cursor/rules/a.mdc", 'description: a: b\nglobs: ["*.go", "*.c"]', ("*.go", "*.c")),
        (".cursor/rules/a.mdc", "globs: *.go\nalwaysApply: true", ()),
        ("web/.cursor/rules/a.mdc", "globs: *.ts", ("web/**/*.ts",)),
        (".claude/rules/a.md", "paths:\n  - **/*.py\n  - 'bin/*'", ("**/*.py", "bin/*")),
        (".github/instructions/a.instructions.md", "applyTo: '**/*.rb'", ("**/*.rb",)),
        (".github/copilot-instructions.md", "", ()),
        (".github/workflows/AGENTS.md", "", (".github/workflows/",)),
        (".devcontainer/AGENTS.md", "", (".devcontainer/",)),
        ("app/[id]/AGENTS.md", "", ("app/[[]id]/",)),
        ("web/.claude/CLAUDE.md", "", ("web/",)),
    ],
)
def test_a_rules_scope_is_what_it_applies_to(memory, root, name, about, scope):
    git(write(root, {name: f"---\n{about}\n---\nNever swim." if about else "Never swim."}), "init")
    git(root, "add", name)
    assert counts(import_path(memory, root)) == {"added": 1}
    assert one(memory, "swim").applies_to == scope


def test_a_rule_for_an_occasion_says_so_and_is_no_standing_constraint(memory, root):
    imported(memory, root, "---\ndescription: When migrating\n---\n- Never edit a file.", "a.mdc")
    assert [(e.kind, e.text) for e in memory.list()] == [("reference", "# When migrating\n\n- Never edit a file.")]


def test_every_include_is_read_or_named(memory, root):
    write(root, {"web/a b.md": "Push to main.", "web/STYLE": "Use tabs. @CLAUDE.md"})
    text = "Ask @ola about @types/node and `@x.md`. See @STYLE, and @gone.md.\n\n## Never\n\n@a\\ b.md\n"
    report = imported(memory, root, text, "web/CLAUDE.md")
    assert [problem.message for problem in report.problems] == ["It includes gone.md, but there is no such file."]
    assert (one(memory, "Push").text, one(memory, "tabs").applies_to) == ("# Never\n\nPush to main.", ("web/",))


def test_a_folder_of_notes_needs_no_format(memory, root):
    files = {
        ".gitignore": "diary.md",
        "v/Billing.md": '---\nowner: "[[Mira]]"\nregion: Lisbon\n---\n',
        "v/pages/contents.md": "-",
        "v/diary.md": "I am tired.",
        "v/mine.md": "---\nprivate: true\n---\nMine.",
        "v/pages/ops___pier.md": "tags:: [[sea]]\n\n- It shuts at ten.\n  collapsed:: true\n\t- Not in July.",
        "v/logseq/config.edn": "{}",
        "v/logseq/bak/pier.md": "- It shuts at nine.",
    }
    git(write(root, files), "init")
    report = import_path(memory, root / "v")
    assert (report.source, report.spaces, len(report.problems)) == ("markdown", {"shared": 2, "private/pat": 1}, 2)
    assert said(memory, namespace="shared") == [
        '# Billing\n\nowner: "[[Mira]]"\nregion: Lisbon',
        "# ops/pier\n\ntags:: [[sea]]\n\n- It shuts at ten.\n\t- Not in July.",
    ]
    assert (one(memory, "July").tags, one(memory, "Lisbon").entities[0]) == (("sea",), "Mira")


def test_a_logseq_page_keeps_its_name_when_it_opens_with_a_heading(memory, root):
    imported(memory, root, "# Hours\n\t- It shuts at ten.\n- # Fees\n\t- None.", "Pier.md")
    assert one(memory, "shuts").text.startswith("# Pier > Hours")


def test_an_observation_keeps_its_lead_in(memory, root):
    imported(memory, root, "---\ntype: note\npermalink: a\n---\n## Git\nNever:\n- [rule] Force-push\n", "Habits.md")
    assert one(memory, "Force-push").text == "Habits > Git > Never: Force-push"


def test_what_a_session_wrote_down_keeps_its_lead_in(memory):
    session = memory.sessions.start("Tidy up")
    text = "## Constraints\nNever:\n- Force-push to main\n\n## Decisions\n- Jobs go through Postgres."
    memory.sessions.write(session.id, DURABLE, text)
    found = memory.sessions.extract(session.id).candidates
    assert [each.text for each in found] == ["Never:\nForce-push to main", "Jobs go through Postgres."]
