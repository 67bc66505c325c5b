"""Inflections and compounds are found by their words alone, in one store that mixes languages."""

import pytest

from keepfs import Memory

FOUND_BY = {
    "Копии базы хранятся в Амстердаме": ["база", "базами", "копия", "Амстердам"],
    "Новый код лежит на синем сервере": ["кода", "новая", "синий", "серверов"],
    "النسخ الاحتياطي في الخادم": ["خادم", "بالخادم", "احتياطي"],
    "הגיבוי נשמר בשרת": ["שרת", "גיבוי"],
    "Τα αντίγραφα μένουν στους δίσκους": ["δίσκος", "αντιγράφων"],
    "Die Datenbanksicherung läuft nachts": ["Sicherung", "Datenbank"],
    "Das Rechnungsfreigabeskript braucht einen Schlüssel": ["Freigabe", "Skript", "Zugangsschlüssel"],
    "De wachtwoordkluis is in Utrecht": ["kluis"],
    "Säkerhetskopian ligger på filservern": ["kopian", "filserverns"],
    "Desplegamos los martes por la tarde": ["desplegar", "desplegado"],
    "Nous sauvegardons chaque dimanche": ["sauvegarder", "sauvegardé"],
    "Asiakkaiden laskuissa lukee eräpäivä": ["laskujen"],
    "Wdrożenia robimy w czwartki": ["wdrożeniem"],
}
ENGLISH = ["The transport layer retries three times"]


@pytest.fixture(scope="module")
def memory(tmp_path_factory):
    with Memory.init(tmp_path_factory.mktemp("forms")) as memory:
        for text in (*FOUND_BY, *ENGLISH):
            memory.remember(text)
        yield memory


@pytest.mark.parametrize(("text", "query"), [(text, query) for text, queries in FOUND_BY.items() for query in queries])
def test_another_form_finds_the_memory(memory, text, query):
    assert [hit.text for hit in memory.recall(query, mode="lexical")] == [text]


@pytest.mark.parametrize("query", ["port", "sport", "Kühlschrank", "холодильник"])
def test_english_words_are_not_taken_apart_and_other_subjects_find_nothing(memory, query):
    assert list(memory.recall(query, mode="lexical")) == []


def test_the_very_word_comes_before_its_other_forms(tmp_path):
    with Memory.init(tmp_path) as memory:
        memory.remember("Die Sicherung läuft montags")
        memory.remember("Eine Datenbanksicherung dauert lange")
        assert memory.recall("Sicherung", mode="lexical")[0].text == "Die Sicherung läuft montags"
