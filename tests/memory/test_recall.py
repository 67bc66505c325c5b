from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import episodes, texts

from keepfs import InvalidInputError

FINDS = {
    "Call getUserById from the handler.": ["getUserById", "get_user_by_id", "GETUSERBYID", "user by id"],
    "MAX_RETRY_COUNT lives in src/net/backoff_policy.py": [
        "max_retry_count",
        "retry",
        "backoff_policy.py",
        "BackoffPolicy",
    ],
    "Pin Go to 1.24 and the C++ toolchain.": ["1.24", "c++"],
    "Le café est près de la Straße à Łódź.": ["CAFE", "pres", "strasse", "lodz", "cafe\u0301"],
    "我们使用数据库保存订单": ["数据库", "订单保存在哪里"],
    "猫はサーバーの上で寝ます": ["サーバー", "猫", "ｻｰﾊﾞｰ"],
    "배포는 금요일에 합니다": ["배포", "금요일"],
    "ฉันชอบกินข้าวผัด": ["ข้าวผัด"],
    "Резервные копии хранятся неделю": ["РЕЗЕРВНЫЕ", "копия"],
    "الخَادِم يعمل ليلا": ["الخادم"],
    "परीक्षण हर रात चलते हैं": ["परीक्षण"],
    "Kubernetes upgrades need authentication.": ["kuberntes", "kubrenetes", "authentcation", "upgarde", "auth"],
    "She bought three telescopes 🔭": ["buy", "telescope", "🔭"],
    "To be or not to be": ["to be or not to be"],
}


@pytest.fixture
def varied(memory):
    memory.import_({"text": text, "kind": "reference"} for text in FINDS)
    return memory


@pytest.mark.parametrize(("text", "queries"), FINDS.items())
@pytest.mark.slow
def test_identifiers_accents_scripts_and_typos(varied, text, queries):
    assert {query: texts(varied.recall(query, k=1)) for query in queries} == {query: [text] for query in queries}


@pytest.mark.parametrize("query", ["zebra", "what is the zebra?", "124", "cave", "", "  ", "?!*", "火山", "what is it"])
def test_no_match_gives_no_hits(varied, query):
    assert varied.recall(query) == []


@pytest.mark.parametrize(
    "query",
    ['"handler', "handler*", "NEAR(handler", "-handler", "text:handler", "^handler'; DROP TABLE x", "handler\0"],
)
def test_a_query_is_never_search_syntax(varied, query):
    assert texts(varied.recall(query, k=1)) == ["Call getUserById from the handler."]


@given(query=st.text(st.characters()) | st.from_regex(r"(in|last|\d{1,9}|may|feb|weeks?|ago|of|9999-99|0000-01|²| )+"))
def test_any_text_is_a_query(varied, query):
    assert set(texts(varied.recall(query, explain=True))) <= set(FINDS)


def test_filters_apply_before_the_top_k_is_cut(memory, open_as):
    memory.import_({"text": f"deploy deploy {n}", "kind": "note", "created": "2026-02-20"} for n in range(300))
    wanted = "One day we might deploy from the blue environment, which is slower but safer."
    open_as("ann").remember(
        wanted, kind="goal", tags=["Ops", "later"], namespace="users/kim/infra", created="2026-01-10T12:00"
    )
    for filters in (
        {"kind": ["goal", "decision"]}, {"tag": ["ops", "later"]}, {"namespace": "users/kim"}, {"user": "kim"},
        {"author": "ann"}, {"until": "2026-01-10"}, {"since": "10 Jan 2026", "until": "2026/01/11"},
    ):  # fmt: skip
        assert texts(memory.recall("deploy", k=1, all_users="user" not in filters, **filters)) == [wanted], filters
    for filters in ({"tag": ["ops", "other"]}, {"namespace": "users/ki"}, {"since": "2026-02-21"}):
        assert memory.recall("deploy", all_users=True, **filters) == [], filters


def test_explain_accounts_for_the_whole_score(memory):
    memory.remember("Stripe webhooks retry for three days.", importance=0.9)
    (hit,) = memory.recall("Stripe webhoks", explain=True)
    assert {"+bm25:stripe", "+fuzzy:webhoks", "xrecency", "ximportance"} <= hit.signals.keys()
    added = sum(value for name, value in hit.signals.items() if name[0] == "+")
    assert added * prod(value for name, value in hit.signals.items() if name[0] == "x") == pytest.approx(hit.score)


def test_an_entity_outranks_the_same_word_in_passing(memory):
    memory.remember("Exports go through Swift nightly.")
    memory.remember("Rollbacks should feel swift again.")
    first, _ = memory.recall("swift", explain=True)
    assert (first.text, first.signals["xentity"] > 1) == ("Exports go through Swift nightly.", True)


def test_recency_and_importance_settle_ties_and_bury_nothing(memory, clock):
    memory.remember("Invoices are archived in the Frankfurt bucket.", kind="decision", importance=0)
    clock.advance(300)
    memory.remember("Invoices look nice.", importance=1)
    memory.remember("Invoices get mailed.", importance=0.2)
    assert texts(memory.recall("where are invoices archived?"))[0].endswith("Frankfurt bucket.")
    assert texts(memory.recall("invoices"))[:2] == ["Invoices look nice.", "Invoices get mailed."]


@pytest.mark.parametrize(("service", "first"), [("search", "8080"), ("billing", "9090")])
def test_only_a_contradiction_passes_a_more_important_statement(memory, clock, service, first):
    memory.remember("The billing service listens on port 8080.", importance=1)
    clock.advance(1)
    memory.remember(f"The {service} service listens on port 9090.")
    best, _ = memory.recall("service port", explain=True)
    assert first in best.text
    assert ("xnewer" in best.signals) == (service == "billing")


def test_an_answer_is_found_through_the_question_before_it(memory):
    memory.import_(episodes("Ann: What is your favourite film?", "Bob: Stalker, easily."))
    memory.import_(episodes("Ann: Lunch?", "Bob: Soon.", thread="other"))
    assert set(texts(memory.recall("favourite film"))) == {"Bob: Stalker, easily.", "Ann: What is your favourite film?"}


def test_neighbours_follow_the_files(memory, root):
    memory.import_(episodes("Which port?", "one", "two", "three", "It is 8443."))
    for entry in memory.list():
        if entry.text in ("one", "two", "three"):
            (root / entry.path).unlink()
    assert texts(memory.recall("port")) == ["Which port?", "It is 8443."]


def test_the_speaker_who_is_asked_about_comes_first(memory):
    for thread, line in enumerate(
        ["Ann: I adopted a dog.", "Bob: Ann, I adopted a dog!", "user: I adopted a big old dog."]
    ):
        memory.import_(episodes(line, thread=str(thread)))
    memory.remember("Ann owns billing.")
    assert texts(memory.recall("Did Ann adopt a dog?"))[0] == "Ann: I adopted a dog."
    assert texts(memory.recall("Did I adopt a dog?"))[0] == "user: I adopted a big old dog."
    assert texts(memory.recall("What does Ann own or adopt in billing?"))[0] == "Ann owns billing."
    assert "Bob: Ann, I adopted a dog!" in texts(memory.recall("Bob"))


@pytest.mark.parametrize(
    ("when", "day"),
    [
        ("in May 2023", "2023-05-20"), ("on 3 June, 2024", "2024-06-03"), ("on June 3rd", "2024-06-03"),
        ("in 2023", "2023-05-20"), ("2024-06", "2024-06-03"), ("last week", "2026-02-25"), ("yesterday", "2026-03-01"),
        ("three months ago", "2025-12-01"), ("last year", "2025-12-01"), ("last Wednesday and not today", "2026-02-25"),
    ],
)  # fmt: skip
def test_a_date_in_the_query_prefers_that_time(memory, when, day):
    days = ["2023-05-20", "2024-06-03", "2025-12-01", "2026-02-10", day]
    memory.import_({"text": "The cluster was upgraded.", "created": created} for created in days)
    assert memory.recall(f"cluster upgrade {when}")[0].created.date().isoformat() == day


def test_a_question_about_a_time_needs_no_shared_word(memory):
    memory.import_(
        [{"text": "Moved to Hetzner.", "created": "2026-02-25"}, {"text": "Hired Kim.", "created": "2026-01-05"}]
    )
    assert texts(memory.recall("what happened last week?")) == ["Moved to Hetzner."]


def test_a_long_memory_is_shown_by_its_best_passage(memory):
    filler = "\n\n".join(f"Step {n} of the runbook checks the dashboards and pages the owner." for n in range(80))
    saved = memory.remember(f"{filler}\n\nThe failover lever is in the Oslo console.\n\n{filler}")
    (hit,) = memory.recall("failover lever")
    assert hit.excerpt
    assert "The failover lever is in the Oslo console." in hit.text
    assert len(hit.text) < 800 < len(memory.show(saved.id).text)


def test_a_relevance_floor_gives_nothing_rather_than_a_weak_match(varied):
    query = "write a haiku about autumn leaves and a telescope"
    assert len(varied.recall(query)) == 1
    assert varied.recall(query, min_relevance=0.3) == []
    assert len(varied.recall("kubernetes upgrade", min_relevance=0.3)) == 1


def test_copies_of_one_statement_do_not_crowd_the_top_k(memory, shared):
    for n in range(60):
        (shared / f"{n}.md").write_text("Cache it.")
    memory.remember("The cache is warmed by a nightly job in the second region.")
    assert len(set(texts(memory.recall("cache", k=2)))) == 2


@pytest.mark.parametrize(
    "options", [{"k": 0}, {"k": 10**6}, {"budget": 0}, {"mode": "fast"}, {"min_relevance": 2}, {"query": "x" * 70_000}]
)
def test_bad_options_are_refused(memory, options):
    with pytest.raises(InvalidInputError):
        memory.recall(**{"query": "x", **options})
