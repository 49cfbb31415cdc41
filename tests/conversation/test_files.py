from pathlib import Path

import pytest

from pixir_py import File, Image, InputTooLarge, InvalidInput, conversation, transfer
from tests.providers.support import APIS, Wire, refusal
from tests.runtime.test_hooks import CARD, Redact
from tests.support import SHARED, chatting, onlooker, picture, timeline

PDF = File.from_bytes(picture("PDF"), name="invoice.pdf")
NOTES = "Grüße aus Köln, schöne Straße.\nDie Rechnung über fünfzig Stück ist längst fällig.\n"


async def test_a_file_is_stored_once_and_outlives_a_vacuum(store):
    async with chatting(store=store) as (session, _):
        await conversation.chat(session, "", files=[PDF])
        await conversation.chat(session, "Again.", files=[PDF])
        assert [x.files[0].data for x in await timeline(session) if x.type == "turn_started"] == [PDF.data] * 2
        page = await session.runtime._worker.store.read("s", 0, 100)
        assert PDF.base64[:100].encode() not in b"".join(page.records)
        assert (await transfer.export_session(session)).count(PDF.base64) == 1
        await conversation.vacuum(session)
    async with onlooker(store) as other:
        assert [x.files[0].data for x in await conversation.history(other) if x.files] == [PDF.data] * 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "notes.txt").write_text(NOTES, encoding, newline=newline)
    assert File.from_file("notes.txt") == File.from_bytes(NOTES.encode(), name="notes.txt")
    assert File.from_file("notes.txt").text == NOTES


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (b"", None, "empty"),
        ("text", None, "bytes"),
        (picture(), None, "neither"),
        (PDF.data[:200], None, "cut short"),
        (b"x", "a\nb", "name"),
    ],
)
def test_a_bad_file_names_its_cause(data, name, cause):
    with pytest.raises(InvalidInput, match=cause):
        File.from_bytes(data, name=name)


def test_a_file_has_a_limit():
    with pytest.raises(InputTooLarge, match="20,000,000"):
        File.from_bytes(PDF.data + bytes(20_000_000))


@pytest.mark.parametrize("api", APIS)
async def test_each_api_gets_text_and_a_pdf_or_a_note(api):
    wire = Wire(api)
    async with chatting(wire.provider()) as (session, _):
        await conversation.chat(session, "Read.", files=[PDF, File.from_bytes(b"Plain words.", name="a.txt")])
    body = str(wire.bodies[0])
    assert ("Plain words." in body, "invoice.pdf" in body, PDF.base64 in body) == (True, True, api != "ollama")


@pytest.mark.parametrize("refused", [refusal("Invalid request."), refusal("unsupported content[].type", 500)])
async def test_a_refused_pdf_becomes_a_note_and_is_offered_again_to_other_sessions(refused):
    wire = Wire("chat", refused)
    async with chatting(wire.provider()) as (session, _):
        for one in session, await conversation.start(session.runtime):
            assert await conversation.chat(one, "Read.", files=[PDF]) == "fine"
    assert [("cannot read" in str(x), PDF.base64 in str(x)) for x in wire.bodies] == [
        (False, True),
        (True, False),
        (False, True),
    ]


async def test_hooks_see_a_text_file():
    async with chatting(hooks=[Redact()]) as (session, _):
        await conversation.chat(session, "Read.", files=[File.from_bytes(f"Mine is {CARD}.".encode())])
        assert (await conversation.history(session))[0].files[0].text == "Mine is [card]."


def test_a_guessed_encoding_is_logged_and_a_given_one_is_used(caplog):
    Path("price.txt").write_bytes("£5".encode("cp1252"))
    right = File.from_file("price.txt", encoding="cp1252")
    assert (right.text, right.notice, caplog.text) == ("£5", None, "")
    guess = File.from_file("price.txt")
    assert f"price.txt is not UTF-8. It was read as {guess.guessed_encoding}" in guess.notice in caplog.text
    for encoding, cause in ("utf-8", "not in utf-8"), ("klingon", "no encoding"), (7, "no encoding"):
        with pytest.raises(InvalidInput, match=cause):
            File.from_file("price.txt", encoding)


def test_a_real_banks_export():
    if not (path := SHARED / "files/bank_cp1250.csv").exists():
        pytest.skip("The shared files are absent.")
    assert "not UTF-8" in File.from_file(path).notice
    assert File.from_file(path, "cp1250").text == path.read_text("cp1250")


def test_an_upload_is_an_image_or_a_file_by_its_content():
    svg = b'<?xml version="1.0" encoding="iso-8859-1"?><svg>\xc2\xa3</svg>'
    assert File.from_upload(picture(), name="a.txt") == Image.from_bytes(picture())
    assert File.from_upload(svg, name="a.png").text == svg.decode()
    assert File.from_upload(PDF.data, name=PDF.name) == PDF
    with pytest.raises(InvalidInput, match="SVG is text"):
        Image.from_bytes(svg)
    with pytest.raises(InvalidInput, match="in PNG, JPEG"):
        File.from_upload(picture("BMP"))


@pytest.mark.parametrize("hooks", [[], [Redact()]])
async def test_the_model_is_told_of_a_guessed_encoding_after_a_restart_too(store, hooks):
    guess = File.from_bytes(f"£5 from {CARD}".encode("cp1252"), name="price.txt")
    for files in [guess], []:
        async with chatting((wire := Wire("chat")).provider(), store=store, hooks=hooks) as (session, _):
            await conversation.chat(session, "Read.", files=files)
        assert guess.notice in str(wire.bodies[0])
