"""agentloop-memory-fs on a local store. Its commands are in tests/mount, and its API calls in tests/alibaba."""

import json

from keepfs import __version__


def test_a_store_has_the_same_layout(ann):
    ann.sh("mkdir team; echo 'Likes tea.' > team/users/kim/_add.txt", "stores")
    ann.sh("echo 'Deploys need a ticket.' > team/agents/ops/_add.txt", "stores")
    found = set(ann.sh("find stores/team -type f -printf '%P\n'").split())
    memories = {name for name in found if name.startswith("memories/") and name.endswith(".json")}
    owners = ("users/kim", "users/default_user", "agents/ops", "agents/ann")
    assert found - memories == {
        *("_info.json", "_add.txt", "_help.txt"),
        *(f"{folder}/_help.txt" for folder in ("memories", "users", "agents", "search")),
        *(f"{owner}/{name}" for owner in owners for name in ("_add.txt", "_all.txt", "_help.txt")),
    }
    documents = [json.loads((ann / "stores/team" / name).read_text()) for name in memories]
    assert {(each["memory"], each["userId"], each["agentId"]) for each in documents} == {
        ("Likes tea.", "kim", "ann"),
        ("Deploys need a ticket.", "default_user", "ops"),
    }
    assert ann.sh("cat _add.txt users/kim/_add.txt", "stores/team") == ""
    assert "Permission denied" in ann.sh("echo {} > _info.json", "stores/team", fails=True)


def test_the_store_that_a_skill_names_is_ready_and_outlasts_the_mount(keepfs, mount, tmp_path):
    point = tmp_path / "agentloop_memory"
    skill = keepfs("generate", "prompt", "skill", "--store", "my_agent_store", "--mount", point).stdout
    assert f"{point}/stores/my_agent_store/_add.txt" in skill
    mount(at=point).sh('echo "User prefers Python" > stores/my_agent_store/_add.txt; cd /; fusermount -u "$0"')
    found = mount(at=point).sh('cat "stores/my_agent_store/search/What language does the user prefer.txt"')
    assert found.endswith("(default_user) User prefers Python\n")


def test_its_command_line_with_no_local_store_is_told_which_flag_it_lacks(keepfs, tmp_path, mount_points):
    assert keepfs("mount", "-V").stdout == f"keepfs {__version__}\n"
    keepfs.folder = tmp_path
    mount_points.append(tmp_path / "memory")
    assert "--backend agentloop" in keepfs("mount", tmp_path / "memory", status=1).stderr
