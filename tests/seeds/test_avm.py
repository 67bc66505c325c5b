"""AVM's market desk, as agents with a mount each. Its virtual files one by one are in tests/mount and tests/tree."""

from keepfs.text.tokens import count_tokens

POLICY = """\
format = 1

[default]
write = ["/memory/shared/events/*"]

[agents.ann]
write = ["/memory/shared/market/*", "/memory/shared/events/*"]
"""


def test_a_folder_says_who_may_read_and_write_there(root, mount):
    (root / ".keepfs/policy.toml").write_text(POLICY)
    analyst, clerk = mount("ann"), mount("bob")
    analyst.sh("mkdir shared/market; echo 'RSI is 70.' > shared/market/btc.md", "memory")
    analyst.sh("echo 'I doubt this RSI.' > private/ann/doubts.md", "memory")
    assert clerk.sh("cat shared/market/btc.md", "memory") == "RSI is 70.\n"
    assert "Permission denied" in clerk.sh("echo 'RSI is 5.' > shared/market/btc.md", "memory", fails=True)
    clerk.sh("echo 'Trading is halted.' > shared/events/halt.md", "memory")
    assert analyst.sh("cat shared/events/halt.md", "memory") == "Trading is halted.\n"
    assert ["doubt" in agent.sh("cat :recall?q=RSI", "memory") for agent in (analyst, clerk)] == [True, False]


def test_recall_has_every_authors_view_and_earlier_ones_on_request(ann, open_as):
    ann.sh("echo 'RSI says buy.' > btc.md; echo 'RSI says sell.' > btc.md", "memory/shared")
    open_as("bob").notes.write("shared/btc.md", "RSI says wait.")

    def advice(view):
        text = ann.sh(f"cat '{view}'", "memory")
        return {word for word in ("buy", "sell", "wait", "Superseded") if word in text}

    for view in (":search?q=RSI", ":recall?q=RSI"):
        assert advice(view) == advice(f"{view}&history=0") == {"sell", "wait"}
        assert advice(f"{view}&history=1") == {"buy", "sell", "wait", "Superseded"}
    ann.sh("cat ':recall?q=RSI&history=all'", "memory", fails=True)
    assert "history" in ann.last_error.rpartition(": ")[2]


def test_a_small_budget_goes_to_what_matters_and_deletes_nothing(ann, open_as):
    notes = open_as("ann").notes
    for number in range(12):
        notes.write(f"shared/coin{number}.md", f"The RSI of coin{number} stands at {40 + number}.")
    ann.sh("""echo '{"importance": 1}' > coin3.md:meta""", "memory/shared")
    small, large = (ann.sh(f"cat ':recall?q=RSI&max_tokens={budget}'", "memory") for budget in (120, 4000))
    assert small.splitlines()[1].startswith("[/memory/shared/coin3.md]")
    assert count_tokens(small) <= 120
    assert small.count("stands at") < large.count("stands at") == 12
