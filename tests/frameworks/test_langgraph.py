import asyncio
import itertools
import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import GetOp, Item, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from support import TOKEN, files_holding

from keepfs import KeepfsWarning, RefusedError
from keepfs.frameworks.langgraph import KeepfsStore


@pytest.fixture
def store(memory):
    return KeepfsStore(memory)


def keys(items):
    return [item.key for item in items]


def plain(result):
    if isinstance(result, list):
        return [plain(item) for item in result]
    return (result.namespace, result.key, json.dumps(result.value)) if isinstance(result, Item) else result


class Oracle(InMemoryStore):
    """LangGraph's InMemoryStore, changed so that it stops listing a namespace that was emptied or only read."""

    def batch(self, ops):
        ops = list(ops)
        results = []
        for op in ops:
            results += [None] if isinstance(op, PutOp) else super().batch([op])
            self.tidy()
        super().batch([op for op in ops if isinstance(op, PutOp)])
        self.tidy()
        return results

    def tidy(self):
        """Drop empty namespaces, and sort the rest by their oldest items."""
        order = getattr(self, "order", [])
        live = [(namespace, key) for namespace, items in self._data.items() for key in items]
        self.order = list(dict.fromkeys([*(place for place in order if place in live), *live]))
        ordered = {namespace: self._data[namespace] for namespace, _ in self.order}
        self._data.clear()
        self._data.update(ordered)


LABELS = ["a", "A", "a/b", "é", "e\u0301", "users", "long" * 40, " ", "*"]
DEEP = tuple("abcdefghij")
namespaces = st.sampled_from([("a",), ("a", "b"), ("A",), DEEP, (*DEEP[:7], "Z")]) | st.lists(
    st.sampled_from(LABELS), min_size=1, max_size=2
).map(tuple)
prefixes = st.builds(lambda namespace, length: namespace[:length], namespaces, st.sampled_from([0, 0, 1, 2, 8]))
item_keys = st.sampled_from(["k", "K", "b", "b/k", "..", "", "k" * 300, "a.md"])
numbers = st.integers(0, 3)
fields = st.sampled_from([None, True, 1, "x", [1, "x"], {"n": 1}, {"n": 2, "m": []}])
values = st.fixed_dictionaries({"n": numbers}, optional={"f": fields})
filters = st.none() | st.fixed_dictionaries(
    {},
    optional={
        "n": numbers | st.dictionaries(st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), numbers),
        "f": fields | st.builds(lambda field: {"$ne": field}, fields),
    },
)
conditions = st.builds(
    MatchCondition, st.sampled_from(["prefix", "suffix"]), prefixes | st.sampled_from([("*", "b"), ("*",), ("j",)])
)
limits, offsets = st.sampled_from([10, 10, 2, 1, 0]), st.sampled_from([0, 0, 1, 2])
puts = st.builds(PutOp, namespaces, item_keys, values, st.none(), st.none())
reads = st.one_of(
    st.builds(SearchOp, prefixes, filters, limits, offsets, st.none(), st.just(False)),
    st.builds(
        ListNamespacesOp, st.lists(conditions, max_size=2).map(tuple), st.none() | st.integers(1, 8), limits, offsets
    ),
)


def test_it_answers_as_the_in_memory_store_does(memory):
    runs = itertools.count()

    @settings(max_examples=40)
    @given(st.lists(puts, min_size=4, max_size=8), st.data())
    def check(first, data):
        store, oracle = KeepfsStore(memory, namespace=f"stores/run{next(runs)}"), Oracle()
        known = st.sampled_from(first)
        again = st.builds(lambda op, value: op._replace(value=value), known, st.none() | values)
        ops = st.one_of(reads, reads, puts, again, known.map(lambda op: GetOp(op.namespace, op.key)))
        for op in first:
            assert store.batch([op]) == oracle.batch([op])
        for batch in data.draw(st.lists(st.lists(ops, min_size=1, max_size=4), min_size=3, max_size=6)):
            assert plain(store.batch(batch)) == plain(oracle.batch(batch))
        assert plain(store.search((), limit=99)) == plain(oracle.search((), limit=99))

    check()


def test_a_batch_reads_before_it_writes_like_the_unchanged_in_memory_store(store):
    place = (("a",), "k")
    ops = [PutOp(*place, {"n": 1}), GetOp(*place), PutOp(*place, {"n": 2}), SearchOp(("a",))]
    oracle = InMemoryStore()
    for _ in range(2):
        assert plain(asyncio.run(store.abatch(iter(ops)))) == plain(oracle.batch(ops))


def test_any_json_comes_back_under_any_name(store, home, open_as):
    words = st.text(st.characters(codec="utf-8"), max_size=6)
    scalars = st.none() | st.booleans() | st.integers(-(10**12), 10**12) | st.floats(-9, 9) | words
    anything = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(words, inner), max_leaves=6)
    written = {}

    @settings(max_examples=60)
    @given(st.lists(words.filter(bool), min_size=1, max_size=9).map(tuple), words, st.dictionaries(words, anything))
    @example(("a",), "empty", {})
    @example(("a",), "null", {"text": 'C:\\new\\ "q"\r\n\ttwo  \n\n\0\ud800', "big": 10**30, "zero": -0.0})
    @example(("a",), "deep", json.loads('{"a":' * 30 + "1" + "}" * 30))
    @example(("a",), "large", {"text": "many words " * 30_000})
    def check(namespace, key, value):
        store.batch([PutOp(namespace, key, value)])
        written[namespace, key] = json.dumps(value)
        assert plain(store.batch([GetOp(namespace, key)])) == [(namespace, key, json.dumps(value))]

    check()
    with pytest.MonkeyPatch.context() as patch:  # from the files alone
        patch.setenv("XDG_CACHE_HOME", str(home / "another"))
        found = KeepfsStore(open_as("other")).search((), limit=999)
    assert {(item.namespace, item.key): json.dumps(item.value) for item in found} == written


def test_a_label_cannot_be_chosen_to_reach_anothers_items(store, memory):
    store.put(("Ann",), "Key/1", {"n": 1})
    folder, name = memory.list(namespace=store.namespace)[0].note_path.split("/")[-2:]
    assert store.get((folder,), "Key/1") is store.get(("Ann",), name) is None
    assert store.search((folder,)) == store.search(("ann",)) == store.search(("An",)) == []


def test_a_compiled_graph_remembers_between_processes(open_as, keepfs):
    def node(state):
        said = state["messages"][-1].content
        known = get_store().search(("ann",), query=said, limit=1)
        get_store().put(("ann",), said[:5], {"text": said})
        return {"messages": [("assistant", "".join(item.value["text"] for item in known))]}

    def graph():
        return StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(store=KeepfsStore(open_as()))

    graph().invoke({"messages": ["Home is Leeds."]})
    graph().invoke({"messages": ["Allergies:\npeanuts"]})
    assert keepfs.recall("peanuts", "--namespace", "stores/langgraph") == ['{\n  "text": "Allergies:\npeanuts"\n}']
    assert asyncio.run(graph().ainvoke({"messages": ["Any peanut?"]}))["messages"][-1].content == "Allergies:\npeanuts"


def test_a_query_ranks_and_what_does_not_match_follows_unscored(store):
    store.put(("u",), "other", {"text": "Lives in Leeds", "n": 1})
    store.put(("u",), "hidden", {"text": "green tea, always", "n": 1}, index=False)
    store.put(("u",), "weak", {"text": "Drinks tea", "n": 1})
    store.put(("u",), "best", {"text": "Drinks green tea", "n": 2})
    store.put(("u",), "twin", {"text": "Drinks green tea", "n": 2})
    store.put(("u2",), "foreign", {"text": "green tea", "n": 1})
    found = store.search(("u",), query="green tea")
    assert keys(found) == ["best", "twin", "weak", "other", "hidden"]
    assert [item.score is None for item in found] == [False, False, False, True, True]
    assert keys(store.search(("u",), query="green tea", offset=1, limit=2)) == ["twin", "weak"]
    assert keys(store.search(("u",), query="green tea", filter={"n": 1}, limit=1)) == ["weak"]
    assert len(store.search(("u",), query=" ")) == 5


def test_a_comparison_passes_over_items_without_the_field(store):
    for key, value in {"old": {"on": "2025-01-01"}, "new": {"on": "2026-01-01"}, "none": {}}.items():
        store.put(("a",), key, value)
    assert keys(store.search(("a",), filter={"on": {"$gt": "2025-06-01"}})) == ["new"]
    with pytest.raises(ValueError, match="Unsupported operator"):
        store.search(("a",), filter={"on": {"$in": []}})


def test_an_update_keeps_its_creation_time_and_a_repeat_adds_no_file(store, memory):
    for number in (1, 1, 2, 2):
        store.put(("a",), "k", {"n": number})
    first, second = memory.notes.history("stores/langgraph/a/k")
    item = store.get(("a",), "k")
    assert (item.created_at, item.updated_at) == (first.created, second.created)
    store.delete(("a",), "k")
    assert store.get(("a",), "k") is None


def test_an_item_expires_after_its_ttl(store, clock):
    clock.now = datetime.now(UTC)
    store.put(("a",), "short", {"n": 0})
    store.put(("a",), "short", {"n": 1}, ttl=60)
    store.put(("b",), "kept", {"n": 1}, ttl=60)
    store.put(("b",), "kept", {"n": 1})
    assert store.get(("a",), "short").value == {"n": 1}
    clock.now += timedelta(hours=2)
    assert store.get(("a",), "short") is None
    assert (keys(store.search(())), store.list_namespaces()) == (["kept"], [("b",)])


def test_a_secret_is_a_value_error_wherever_it_is(store, root):
    for namespace, key, value in (
        (("a",), "k", {"text": f"first\n{TOKEN}"}),
        (("a",), "k", {"text": f"first\r{TOKEN}"}),
        (("a",), "k", {"db": {"password": "hunter2-Xy7"}}),
        (("a",), TOKEN, {}),
        ((TOKEN,), "k", {}),
    ):
        with pytest.raises(ValueError, match="holds a secret") as caught:
            store.put(namespace, key, value)
        assert isinstance(caught.value, RefusedError)
    assert store.search(()) == files_holding(TOKEN[:12], root) == []


def test_a_value_that_is_not_json_stops_the_whole_batch(store):
    for value in ({"at": datetime.now(UTC)}, {"n": float("nan")}, "text"):
        with pytest.raises(ValueError, match=r"JSON|dict"):
            store.batch([PutOp(("a",), "fine", {}), PutOp(("a",), "k", value)])
    assert store.search(()) == []


def test_personal_data_follows_the_stores_setting(store, memory):
    memory.config.set("gate.personal_data", "redact")
    store.put(("Users",), "ann@mail.org", {"mail": "ann@mail.org"})
    assert plain(store.search(())) == [(("Users",), "ann@mail.org", '{"mail": "[e-mail address]"}')]
    with pytest.raises(ValueError, match="as a string"):
        store.put(("a",), "k", {"phone": 4155552671})


def test_a_broken_file_is_named_and_prose_reads_as_text(store, memory, root):
    store.put(("a",), "broken", {"n": 1})
    file = root / memory.list(namespace=store.namespace)[0].path
    file.write_text(file.read_text().replace('"n": 1', "n: 1"))
    memory.notes.write("stores/langgraph/a/prose", "Written by a person.")
    with pytest.warns(KeepfsWarning, match=file.name):
        assert [item.value for item in store.search(("a",))] == [{"text": "Written by a person."}]
