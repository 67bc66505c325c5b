"""A server's database at 0009, with an application's keys and its users' memories, opens whole from now on."""

import json

import pytest
from promise.samples import ADMIN_TOKEN, SERVERS, unpacked
from servers import Server
from support import texts

from keepfs import Memory

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", SERVERS)
def test_each_key_reaches_what_it_did(name, tmp_path):
    folder = unpacked(name, tmp_path / "fixture", generation=3)
    keys = json.loads((folder / "keys.json").read_bytes())
    with Server(folder, admin_token=ADMIN_TOKEN, **SERVERS[name]) as server:
        with Memory.connect(server.url, keys["ann"]) as ann:
            assert texts(ann.list(extra={"ticket": 41})) == ["Ann is allergic to peanuts."]
            assert "I moved to Lille." in ann.list(thread="chat")[0].text
            assert texts(ann.recall("returns")) == ["Returns are free for 30 days."]
            assert ann.recall("invoice") == []
        with Memory.connect(server.url, keys["application"]) as memory:
            assert texts(memory.list(user="cem")) == ["Cem pays by invoice."]
            assert memory.list(user="bob", all=True) == []
