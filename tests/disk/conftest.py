import itertools

import pytest
from mounts import Sandbox
from servers import Server

_agents = itertools.count()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """For tests that leave it running. Each takes agents of its own."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def new_agent():
    return lambda: f"agent-{next(_agents)}"


@pytest.fixture
def new_sandbox(tmp_path, shared_server, new_agent):
    """A machine for a new agent, or another machine for the agent that is given."""
    made = []

    def new_sandbox(*flags, agent=None, **token):
        made.append(Sandbox(tmp_path / f"sandbox-{len(made)}", shared_server, agent or new_agent(), *flags, **token))
        return made[-1]

    yield new_sandbox
    for sandbox in made:
        sandbox.discard()
