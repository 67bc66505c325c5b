import asyncio
import inspect
import json
import multiprocessing
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from promise.python_api import NOT_PUBLIC
from support import texts

from keepfs import AsyncMemory
from keepfs.memory.runtime import Part

WRITER = """
import sys
from keepfs import Memory
from keepfs.memory.runtime import Part
memory = Memory.open(sys.argv[1], agent="writer")
for n in range(int(sys.argv[3])):
    text = f"Fact {sys.argv[2]}-{n} " + "padding " * (n % 5 * 400)
    print(memory.remember(text).id, flush=True)
    memory.remember(f"Everyone says {n % 5}.")
    assert memory.recall(f"{sys.argv[2]}-{n}")[0].text.startswith(text[:12].strip())
"""


def start_writer(root, name, count):
    return subprocess.Popen([sys.executable, "-c", WRITER, root, name, str(count)], stdout=subprocess.PIPE, text=True)


@pytest.mark.slow
def test_eight_processes_writing_at_once(root, memory):
    writers = [start_writer(root, f"w{n}", 20) for n in range(8)]
    acknowledged = {id for writer in writers for id in writer.communicate()[0].split()}
    assert [writer.returncode for writer in writers] == [0] * 8
    entries = memory.list()
    assert len(acknowledged) == 160
    assert acknowledged <= {entry.id for entry in entries}
    assert len(entries) == memory.doctor().memories == 165
    trail = [json.loads(line) for path in root.glob(".keepfs/audit/*/*") for line in path.read_text().splitlines()]
    assert sum(line["action"] in ("stored", "duplicate") for line in trail) == 320


@pytest.mark.slow
def test_sigkill_in_the_middle_of_writes_loses_nothing_acknowledged(root, memory, warned):
    chance, acknowledged = random.Random(7), set()
    for turn in range(8):
        writers = [start_writer(root, f"t{turn}w{n}", 10_000) for n in range(3)]
        acknowledged |= {writer.stdout.readline().strip() for writer in writers}
        for writer in writers:
            time.sleep(chance.random() / 20)
            writer.kill()
            acknowledged |= set(writer.stdout.read().split())
            assert writer.wait() == -9
            writer.stdout.close()
        assert acknowledged <= {entry.id for entry in memory.list()}
    checkup = memory.doctor()
    assert (checkup.problems, checkup.notes, warned) == ((), (), [])
    assert list((root / ".keepfs/local/tmp").iterdir()) == []


@pytest.mark.slow
def test_threads_share_one_memory(memory):
    def work(n):
        saved = memory.remember(f"Thread fact number {n % 40}")
        return saved.id in [hit.id for hit in memory.recall(f"fact {n % 40}")]

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(120)))
    assert len(memory.list()) == 40


def test_a_forked_child_and_its_parent_both_go_on(memory):
    for _ in range(5):
        memory.recall("warming up")
    child = multiprocessing.get_context("fork").Process(target=memory.remember, args=("The child's heron.",))
    child.start()
    child.join()
    memory.remember("The parent's heron.")
    assert (child.exitcode, len(memory.recall("heron"))) == (0, 2)


def test_async_memory_has_the_same_methods(root, memory):
    async def use():
        async with await AsyncMemory.open(root, agent="ann") as twin:
            await asyncio.gather(*(twin.remember(f"Async fact {n}") for n in range(10)))
            return texts(await twin.recall("fact 7", k=1)), [line async for line in twin.export()]

    found, exported = asyncio.run(use())
    assert (found, len(exported)) == (["Async fact 7"], 10)
    twin = AsyncMemory.open(root)

    def public(part):
        return {name for name in dir(part) if name[0] != "_" and f"{type(part).__name__}.{name}" not in NOT_PUBLIC}

    for name in public(memory):
        ours, theirs = getattr(memory, name), getattr(twin, name)
        if callable(ours):
            assert inspect.signature(ours).parameters.keys() == inspect.signature(theirs).parameters.keys(), name
        elif name not in ("root", "code_root", "agent"):
            assert not isinstance(ours, Part) or public(ours) == public(theirs), name
