"""The two signals that are worth little to recall@10, but decide which hit comes first."""


def test_a_query_for_a_time_prefers_a_memory_that_names_one(memory):
    dated = "The team moved the billing database in March."
    undated = "The team moved the billing database."
    memory.remember(dated, kind="episode")
    memory.remember(undated, kind="episode")
    assert memory.recall("Who moved the billing database?")[0].text == undated
    first = memory.recall("When was the billing database moved?", explain=True)[0]
    assert first.text == dated
    assert first.signals["xwhen"] > 1


def test_a_query_about_a_speaker_prefers_what_they_told_to_what_they_asked(memory):
    told = "Ann: I like sailing a lot."
    asked = "Ann: Do you like sailing?"
    memory.remember(told, kind="episode", thread="monday")
    memory.remember(asked, kind="episode", thread="tuesday")
    hits = memory.recall("Does Ann like sailing?", explain=True)
    assert [hit.text for hit in hits] == [told, asked]
    assert hits[1].signals["xasks"] < 1
