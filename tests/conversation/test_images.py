import base64
import io
from pathlib import Path

import PIL.Image
import pytest

from pixir_py import File, Image, InputTooLarge, InvalidInput, conversation, tool, transfer
from pixir_py.testing import call
from tests.support import Gate, chatting, picture

RED, BLUE = (Image.from_bytes(picture(colour=colour)) for colour in ("red", "blue"))
FORMS = [
    ("PNG", {}),
    ("JPEG", {}),
    ("JPEG", {"progressive": True}),
    ("GIF", {}),
    ("WEBP", {}),
    ("WEBP", {"lossless": True}),
    ("WEBP", {"exif": b"Exif\0\0x"}),
]


@pytest.mark.parametrize(("format", "settings"), FORMS)
def test_a_whole_image_is_taken_and_a_cut_or_oversized_one_is_not(format, settings):
    data = picture(format, **settings)
    Path("image").write_bytes(data)
    image = Image.from_file("image")
    assert (image.media_type, image.data) == (f"image/{format.lower()}", data)
    for length in range(len(data)):
        with pytest.raises(InvalidInput):
            Image.from_bytes(data[:length])
    assert Image.from_bytes(picture(format, (8000, 1), **settings))
    with pytest.raises(InputTooLarge, match="8001 by 1"):
        Image.from_bytes(picture(format, (8001, 1), **settings))


async def test_what_is_no_image_is_caught_on_the_way_in():
    flipped = bytearray(picture())
    flipped[-20] ^= 1
    for data in flipped, picture("BMP"), "text", picture() + bytes(3_750_000):
        with pytest.raises(InvalidInput):
            Image.from_bytes(data)
    async with chatting([call("look"), "ok"], tools=[tool(lambda: Image.from_bytes(b"junk"), name="look")]) as (
        session,
        _,
    ):
        for images in [b"bytes"], RED, [RED] * 21:
            with pytest.raises(InvalidInput):
                await conversation.send(session, "look", images=images)
        await conversation.chat(session, "go")
        assert (await conversation.history(session))[2].is_error


async def test_an_image_is_stored_once_and_survives_all_that_a_history_goes_through(store):
    gate = Gate(call("look"))
    tools = [tool(lambda: ["Two:", RED, BLUE], name="look")]

    async def check(session, stored):
        await conversation.stop(session)
        history = await conversation.history(session)
        assert [[image.data for image in m.images] for m in history if m.images] == [
            [RED.data],
            [RED.data, BLUE.data],
            [RED.data],
            [BLUE.data],
        ]
        log = await transfer.export_session(session)
        assert (log.count(RED.base64), log.count(BLUE.base64)) == (stored, stored)

    async with chatting([gate, "ok", "ok"], store=store, tools=tools) as (session, model):
        await conversation.send(session, "", images=[RED])
        await conversation.send(session, "queued", images=[BLUE], if_busy="queue")
        await conversation.send(session, "steered", images=[RED], if_busy="steer")
        gate.opened.set()
        await conversation.wait(session)
        assert model.requests[-1].messages[-1].images[0].data == BLUE.data
        await check(session, 1)
        await check(await conversation.fork(session), 1)
        Path("plain.json").write_text(await transfer.export_session(session, "openai"))
        await check((await transfer.import_file(session.runtime, "plain.json")).session, 1)
        await conversation.vacuum(session)
        await check(session, 1)
        await conversation.truncate_history(session, 0)
        await conversation.vacuum(session)
        assert RED.base64 not in await transfer.export_session(session)
        await conversation.add_message(
            session, {"role": "user", "content": [{"type": "image_url", "image_url": {"url": RED.url}}]}
        )
        await conversation.stop(session)
        assert (await conversation.history(session))[0].images[0].data == RED.data


def test_an_upload_that_is_too_large_is_scaled_down_and_turned_upright():
    def opened(data):
        return PIL.Image.open(io.BytesIO(File.from_upload(data).data))

    (sideways := PIL.Image.Exif())[0x0112] = 6
    assert opened(picture("JPEG", (4000, 1600), exif=sideways) + bytes(4_000_000)).size == pytest.approx(
        (1265, 3162), abs=3
    )
    PIL.Image.new("RGBA", (16_000, 2)).save(clear := io.BytesIO(), "PNG")
    assert (opened(clear.getvalue()).size, opened(clear.getvalue()).getpixel((0, 0))) == ((8000, 1), (255, 255, 255))
    with pytest.raises(InputTooLarge, match="30,000,000 bytes"):
        File.from_upload(picture() + bytes(30_000_000))
    with pytest.raises(InvalidInput, match="not a whole"):
        File.from_upload(picture()[:20] + bytes(4_000_000))


async def test_an_image_may_come_in_the_base64_of_urls():
    image = Image.from_bytes(picture("JPEG"))  # its base64 begins with a slash
    url = "data:image/jpeg;base64," + base64.urlsafe_b64encode(image.data).decode()
    async with chatting() as (session, _):
        await conversation.add_message(session, {"role": "user", "content": [{"image_url": url}]})
        assert (await conversation.history(session))[0].images == (image,)


async def test_a_message_in_openais_form_keeps_its_file_and_a_remote_images_address():
    file = {"filename": "notes.txt", "file_data": "data:text/plain;base64,TXkgbm90ZXMu"}
    parts = [{"type": "file", "file": file}, {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]
    async with chatting() as (session, _):
        await conversation.add_message(session, {"role": "user", "content": parts})
        (message,) = await conversation.history(session)
    assert [(x.name, x.text) for x in message.files] == [("notes.txt", "My notes.")]
    assert (message.text, message.images) == ("[image: https://example.com/a.png]", ())
