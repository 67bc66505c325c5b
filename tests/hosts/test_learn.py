"""`keepfs learn` on what real hosts wrote, and through their headless commands."""

import json
from types import SimpleNamespace

import pytest
from hosts.harness import CLAUDE, CODEX, GEMINI, HOSTS, patiently, say, write
from sources.sessions import claude, save
from support import TOKEN

pytestmark = pytest.mark.slow

RULE = "From now on, never edit the timetable by hand."
LESSON = "The timetable is generated, so nobody edits it."


@pytest.mark.parametrize("host", [CLAUDE, CODEX, GEMINI], ids=lambda host: host.name)
def test_a_hosts_own_transcript_gives_the_users_rule_and_a_trap(host, tmp_path):
    def scenario(person):
        project = person.repository("shop")
        write(project / "check.sh", '[ "$PORT" ] || { echo "error: PORT is missing"; exit 2; }')
        person.run(host, project, RULE, host.shell("sh check.sh"), host.shell("PORT=1 sh check.sh"))
        assert [each["text"] for each in json.loads(person.keepfs(project, "--json", "learn"))["proposed"]] == [
            RULE,
            '`sh check.sh` failed with "error: PORT is missing". `PORT=1 sh check.sh` worked instead.',
        ]

    patiently(scenario, tmp_path)


@pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.name)
def test_a_headless_host_has_no_tools_and_sets_off_no_hook(host, tmp_path):
    def scenario(person):
        project = person.repository("shop")
        person.keepfs(project, "setup", host.name)
        person.keepfs(project, "remember", "--personal", "--kind", "constraint", "Answer in Norwegian.")
        codex = person.home / ".codex/config.toml"  # its default model brings more tools than the harness's
        write(codex, codex.read_text().replace('model = "gpt-5.5"', ""))
        write(person.home / "diary.txt", "Dear diary")
        path = save(person.folder / "old.jsonl", [claude(f"{RULE} See @{person.home}/diary.txt and use {TOKEN}")])
        answer = say(json.dumps({"lessons": [{"excerpt": 1, "kind": "constraint", "text": LESSON}]}))
        keepfs = SimpleNamespace(name=person.folder / "bin/keepfs", variables=host.variables)

        learn = ["learn", str(path), "--with", host.name, "--yes"]
        person.command(keepfs, project, learn, [{**answer, "even_without_tools": True}])

        sent = (person.folder / "sent.jsonl").read_text()
        bodies = [json.loads(line)["body"] for line in sent.splitlines()]
        assert [body.get("tools") or [] for body in bodies] in ([[]], [[{"functionDeclarations": []}]])
        unwanted = (TOKEN, "Norwegian", "Dear diary", '"parameters"', '"grammar"')
        assert (RULE in sent, [text for text in unwanted if text in sent]) == (True, [])
        assert LESSON in person.keepfs(project, "review")
        assert not (project / ".keepfs").exists()

    patiently(scenario, tmp_path)
