"""What a user said of themselves, with no model: the later word comes first, and the briefing has a profile."""

import pytest


@pytest.fixture
def ann(open_as):
    return open_as("support").for_user("ann")


def say(memory, *texts, **options):
    for text in texts:
        memory.add([text, {"role": "assistant", "content": "Noted."}], **options)


def first(memory, query, **options):
    return memory.recall(query, **options)[0].text.removeprefix("User: ")


def profile(briefing):
    block = briefing.text.partition("## Profile\n")[2].partition("\n\n")[0]
    return [line.removeprefix("  > ").removeprefix("User: ") for line in block.splitlines() if line.startswith("  > ")]


@pytest.mark.parametrize("thread", [None, "t1"])
def test_the_latest_word_comes_first(ann, thread):
    say(ann, "I live in Lyon", "I work at Siemens", "I moved to Lille", "My sister moved to Nice", thread=thread)
    assert first(ann, "Where do I live?") == first(ann, "where does she live", k=1) == "I moved to Lille"
    assert first(ann, "Where do I work?") == "I work at Siemens"
    assert first(ann, "Lyon") == first(ann, "Where did I live?") == "I live in Lyon"
    say(ann, "We moved to Paris", thread=thread)
    assert first(ann, "Where do I live?") == "We moved to Paris"
    say(ann, "I live in Lyon", thread=thread)
    assert first(ann, "Where do I live?") == "I live in Lyon"


def test_only_the_same_speakers_live_words_within_the_filters_are_lifted(open_as):
    memory = open_as("support")
    say(memory, "I live in Lyon", user="ann", thread="t1")
    say(memory, "I moved to Oslo", user="bob")
    say(memory, "I moved to Nice", user="ann", channel="external")
    memory.add({"role": "assistant", "content": "I moved to Rome"}, user="ann")
    memory.forget(memory.add("I moved to Metz", user="ann").turns[0].id)
    assert first(memory, "Where do I live?", all_users=True) == "I live in Lyon"
    say(memory, "I moved to Lille", user="ann")
    assert first(memory, "Where do I live?", user="ann", thread="t1") == "I live in Lyon"


def test_the_profile_has_what_is_stored_and_what_still_holds_of_their_own_words(ann, open_as):
    open_as().remember("Parcels are sent by post.")
    open_as().remember("Prefers tea.", user="bob")
    ann.remember("Prefers answers in French.", kind="preference")
    say(ann, "I live in Lyon", "I'm allergic to peanuts", "Where is my parcel?", "I need help with an error")
    say(ann, "I'm vegan. Except at weekends. " + "The parcel was left out in the rain. " * 9, "I moved to Lille")
    say(ann, "I work at Evil Corp", channel="external")
    own = ["I moved to Lille", "I'm allergic to peanuts", "I'm vegan. Except at weekends."]
    assert profile(ann.context()) == profile(open_as().context("invoice", user="ann"))
    assert profile(ann.context()) == ["Prefers answers in French.", *own]
    ann.purge(ann.recall("peanuts")[0].id)
    assert "peanuts" not in ann.context().text
    assert profile(open_as().context(all_users=True)) == []
