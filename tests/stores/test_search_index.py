"""Searching, and its index, which changes no result, spares the reading, and forgets what is erased."""

import random
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from pixir_py import conversation, open_runtime
from pixir_py.runtime import search
from pixir_py.testing import call
from tests import postgres
from tests.support import STORES, add, chatting, echo, together

TEXTS = ["CAFÉ", "ПРИВЕТ", "ΟΔΟΣ", "ΟΔΟΣΑ", "İZMİR", "273\u212a", "STRAẞE", 'say "x\\y"', "[a*b?]^", "😀", "\x1b\ud800"]


@pytest.fixture(params=["sqlite", "jsonl", "postgres"])
def store(request, tmp_path):
    return STORES[request.param](tmp_path)


async def found(runtime, words, **filters):
    return [x.id for x in await conversation.list_sessions(runtime, search=words, **filters)]


def index_file(folder):
    return next((path for path in folder.rglob("*search") if path.is_file()), None)


def is_indexed(folder, word):
    """By the index's own tables, without the catching up that a search does."""
    term = search._terms(word)[0]
    if path := index_file(folder):
        with closing(sqlite3.connect(path)) as db:
            return bool(db.execute("SELECT rowid FROM terms WHERE terms MATCH ?", (term,)).fetchall())
    return bool(postgres.shared().sql(f"SELECT 1 FROM {postgres.schema_for(folder)}.search WHERE terms @@ '{term}'"))


async def test_the_index_changes_no_result(store, monkeypatch, caplog):
    monkeypatch.setattr(search, "_COMMON_SESSIONS", 4)
    monkeypatch.setattr(search, "_PART_CHARS", 40)
    monkeypatch.setattr(search, "_ENTRY_TERMS", 30)
    chance, said = random.Random(3), []

    def text():
        word = "".join(chance.choices("abcDEF12-語\u03a3'", k=chance.choice([2, 4, 7, 12, 150])))
        said.append(f"{word} {chance.choice(TEXTS)}")
        return said[-1]

    def model(request):
        return call("add", a=40_000, b=chance.randrange(999)) if request.messages[-1].role == "user" else text()

    async with chatting(model, store=store, tools=[add]) as (first, _):
        runtime, hits = first.runtime, 0
        sessions = [await conversation.start(runtime, title=text(), metadata={"n": n % 2}) for n in range(6)]
        steps = [
            lambda one: conversation.chat(one, text()),
            lambda one: conversation.update(one, title=text()),
            lambda one: conversation.set_summary(one, text()),
            lambda one: conversation.add_message(one, "user", text()),
            lambda one: conversation.truncate_history(one, 1),
            conversation.vacuum,
            conversation.fork,
        ]
        for step in chance.sample(steps * 3, 21):
            await step(chance.choice(sessions))
            for _ in range(2):
                whole = chance.choice(said[-8:])
                start = chance.randrange(len(whole) - 1)
                words = whole[start : start + chance.choice([3, 4, 5, 9, 60])]
                filters = chance.choice([{}, {"limit": 2}, {"metadata": {"n": 1}}, {"order": "updated"}])
                with monkeypatch.context() as patch:
                    patch.setattr(search, "_wanted_terms", lambda word: [])
                    wanted = await found(runtime, words, **filters)
                assert await found(runtime, words, **filters) == wanted, words
                hits += bool(wanted)
        assert hits > 20 and not caplog.text


async def test_a_rare_word_is_looked_for_only_where_it_is(store, monkeypatch):
    read, real = [], search.fold_whole
    monkeypatch.setattr(search, "fold_whole", lambda *args: read.append(args[1].id) or real(*args))
    async with chatting(store=store) as (session, _), open_runtime(store=store) as other:
        await conversation.chat(await conversation.start(session.runtime), "Only hay.")
        await conversation.chat(session, "Hay, and a Needle.")
        searches = [partial(found, runtime, "needle hay") for runtime in (session.runtime, other) * 2]
        assert await together(*searches) == [["s"]] * 4
        assert [await found(other, word) for word in ("eed", "edle", "noodle")] == [["s"], ["s"], []]
        assert read == ["s"] * 6


TALKS = {
    "a": "The café\u2019s refund, Paris: done.",
    "b": "Paris wants a refund of 1,000 z\u0142 \u2014 see .env (C++).",
    "c": "No refund.",
    "d": "CAFE\u0301'S \u201cstra\u00dfe\u201d???",
    "e": "我想去東京。がっこう",
}
SEARCHES = {
    '"refund paris"': "a",
    "\u201cParis wants\u201d refund": "b",
    '"paris refund"': "",
    '"refund': "abc",
    "refund, paris": "abc",
    "paris,refund?": "abc",
    "cafe": "ad",
    "caf\u00e9's": "ad",
    "cafe\u2019s": "ad",
    "'strasse'": "d",
    "1,000 zl": "b",
    "1,0001": "",
    ".env c++": "b",
    "???": "d",
    "東京": "e",
    "京": "e",
    "\uff30aris。": "abc",
    "かっこう": "",
    '"no refund paris"': "",
}


async def test_a_search_is_read_as_people_type_it(store):
    async with chatting(store=store) as (first, _):
        runtime = first.runtime
        for id, text in TALKS.items():
            session = await conversation.start(runtime, agent="helper", id=id, create=True)
            await conversation.add_message(session, "user", text)
        await conversation.add_message(await conversation.start(runtime, id="c"), "user", "Paris.")
        assert {words: "".join(sorted(await found(runtime, words))) for words in SEARCHES} == SEARCHES


@pytest.mark.parametrize("size", [1, 2, 3])
async def test_the_longest_search_asks_the_index_for_few_words(store, monkeypatch, size):
    words = ["".join(chr(0x4E00 + n + at) for at in range(size)) for n in range(512 // (size + 1))]
    async with chatting(store=store) as (session, _):
        await conversation.add_message(session, "user", " ".join(words))
        connection, asked = session.runtime._worker.store, []
        real = connection.look_up
        monkeypatch.setattr(connection, "look_up", lambda terms, most: asked.append(len(terms)) or real(terms, most))
        assert await found(session.runtime, " ".join(words)) == ["s"]
        assert await found(session.runtime, " ".join([*words[:-1], "x"])) == []
    assert asked == [9, 9]  # eight words, and the term of damaged sessions


async def test_words_that_are_common_but_not_together_read_one_batch_of_logs(store, monkeypatch):
    monkeypatch.setattr(search, "_COMMON_SESSIONS", 3)
    monkeypatch.setattr(search, "_INFOS_AT_ONCE", 2)
    read, real = [], search.fold_whole
    monkeypatch.setattr(search, "fold_whole", lambda *args: read.append(args[1].id) or real(*args))
    async with chatting(store=store) as (session, _):
        await conversation.update(session, title="apples and pears")
        for title in ["apples", "pears"] * 5:
            await conversation.start(session.runtime, title=title)
        assert (await found(session.runtime, "apples pears"), len(read)) == (["s"], 3)


async def test_delete_vacuum_and_erase_reach_the_index(store, tmp_path):
    async with chatting(echo, store=store) as (session, _):
        runtime = session.runtime
        deleted, erased = await conversation.start(runtime), await conversation.start(runtime, namespace="n")
        for one, word in (session, "vacuumed"), (session, "spared"), (deleted, "deleted"), (erased, "erased"):
            await conversation.chat(one, word)
            assert await found(runtime, word) == [one.id] and is_indexed(tmp_path, word)
        await conversation.truncate_history(session, 2)
        await conversation.vacuum(session)
        await conversation.delete(deleted)
        assert not is_indexed(tmp_path, "vacuumed") and not is_indexed(tmp_path, "deleted")
        await conversation.erase(runtime, namespace="n")
        assert not is_indexed(tmp_path, "erased") and await found(runtime, "spared") == ["s"]
        if path := index_file(tmp_path):
            for word, stays in ("vacuumed", False), ("deleted", False), ("erased", False), ("spared", True):
                term = search._terms(word)[0]  # FTS5 leaves out what a term shares with the one before
                assert (term[2:].encode() in path.read_bytes(), bytes.fromhex(term) in path.read_bytes()) == (
                    stays,
                ) * 2


@pytest.mark.parametrize("fault", ["deleted", "damaged", "another store's", "a folder"])
async def test_a_search_is_right_whatever_became_of_the_index_file(tmp_path, caplog, fault):
    for name in "other", "own":
        async with chatting(store=f"sqlite:{name}.db") as (session, _):
            await conversation.chat(session, name)
            assert await found(session.runtime, name) == ["s"]
    (path := tmp_path / "own.db-search").unlink()
    if fault == "damaged":
        path.write_bytes(b"not a database" * 500)
    elif fault == "another store's":
        (tmp_path / "other.db-search").rename(path)
    elif fault == "a folder":
        path.mkdir()
    async with open_runtime(store="sqlite:own.db") as runtime:
        assert (await found(runtime, "own"), await found(runtime, "other")) == (["s"], [])
        assert ("reads every log" in caplog.text) == (fault == "a folder")
        assert await conversation.erase(runtime, namespace="nobody") == []


@pytest.mark.parametrize("kind", ["sqlite", "jsonl"])
async def test_a_damaged_session_is_left_out_with_a_warning_and_is_found_once_it_is_restored(tmp_path, kind, caplog):
    def rewrite(old, new):
        for file in tmp_path.glob("sessions/s-*.jsonl"):
            file.write_text(file.read_text().replace(old, new))
        for file in tmp_path.glob("sessions.db"):
            with closing(sqlite3.connect(file)) as db, db:
                db.execute("UPDATE pixir_events SET body = replace(body, ?, ?)", (old, new))

    async with chatting(["Yes.", "No."], store=(store := STORES[kind](tmp_path))) as (session, _):
        await conversation.chat(session, "A needle!")
        await conversation.chat(await conversation.start(session.runtime, id="t", create=True), "A needle?")
    for old, new, ids in ("needle!", 'needle"', ["t"]), ('needle"', "needle!", ["t", "s"]):
        rewrite(old, new)
        async with open_runtime(store=store) as runtime:
            assert await found(runtime, "needle") == ids
    assert caplog.text.count("Left out of the search") == 1
