import pytest
from hosts.harness import CLAUDE, Person
from support import PROJECT


@pytest.mark.slow
@pytest.mark.parametrize("folder", [".", "plugins/claude"])
def test_claude_code_finds_no_fault_in_the_marketplace_or_the_plugin(tmp_path, folder):
    session = Person(tmp_path).command(CLAUDE, tmp_path, ["plugin", "validate", "--strict", PROJECT / folder])
    assert "Validation passed" in session.output
