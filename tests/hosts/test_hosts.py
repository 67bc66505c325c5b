"""What real hosts send to a model once keepfs is wired in. A scripted model shows delivery, and not benefit."""

import pytest
from hosts.harness import HOSTS, patiently

pytestmark = pytest.mark.slow
each_host = pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.name)

RULE = "Prices are whole cents, and never floats."


@each_host
def test_a_wired_project_briefs_the_model_and_saves_what_it_learns(host, tmp_path):
    def scenario(person):
        project = person.repository("shop")
        person.keepfs(project, "init")
        person.keepfs(project, "generate", "agent", host.name)
        person.keepfs(project, "remember", "--kind", "constraint", RULE)

        session = person.run(host, project, "Say hello", host.mcp("keepfs_remember", text="Staging is on port 8123."))

        assert session.turns[0].text.count(RULE) == 1
        assert "Staging is on port 8123." in person.keepfs(project, "list")

    patiently(scenario, tmp_path)
