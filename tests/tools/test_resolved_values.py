import dataclasses
import threading
import types
from typing import Any

import attrs
import pydantic
import pytest
from typing_extensions import TypedDict

from pixir_py import File, Image, InvalidInput, conversation, tool
from pixir_py.stores import MemoryStore
from pixir_py.testing import call
from pixir_py.tools.results import ResolvedValue
from tests.support import chatting, echo, onlooker, picture

PHOTO = Image.from_bytes(picture())


@dataclasses.dataclass
class Refund:
    cents: int = 5000


class Note(TypedDict):
    text: str


class Batch(pydantic.BaseModel):
    items: list[Refund | Note] = []
    extra: dict[str, Any] = {}

    @pydantic.computed_field
    def size(self) -> int:
        return len(self.items)


class Open(pydantic.BaseModel, extra="allow"):
    name: str


def waiting_for(result_type):
    return tool(lambda: None, name="ask", deferred=result_type)


@pytest.mark.parametrize("knows_agent", [True, False])
@pytest.mark.parametrize(
    ("result_type", "bad", "good"),
    [
        (Refund, {"cent": 50}, {"cents": 50}),
        (Refund, '{"cent": 50}', Refund(50)),
        (Note | None, {"text": "a", "cent": None}, {"text": "a"}),
        (Batch, {"items": [{"cents": 1}, {"cent": 50}]}, {"items": [{"text": "a"}], "extra": {"cent": 50}}),
        (Batch, {"items": [{"cent": 50, "text": "a"}]}, {"items": [Refund()]}),
        (dict[str, Open | Refund] | list[Refund], [{"cent": 50}], {"a": {"name": "a", "cent": 50}}),
    ],
)
async def test_a_typed_result_with_an_unknown_field_is_refused(result_type, bad, good, knows_agent):
    store = MemoryStore()
    async with chatting([call("ask"), echo], tools=[waiting_for(result_type)], store=store) as (session, _):
        await conversation.run(session, "go")
        (wait,) = await conversation.pending_waits(session)
        async with onlooker(store) as other:
            with pytest.raises(InvalidInput, match="no field 'cent'"):
                await conversation.resolve(session if knows_agent else other, wait.id, bad)
            await conversation.resolve(session if knows_agent else other, wait.id, good)
        assert await conversation.pending_waits(session) == []


@pytest.mark.parametrize(
    ("result_type", "value", "text"),
    [
        (True, PHOTO, "(see the image)"),
        (Image, PHOTO, "(see the image)"),
        (True, ["Before:", PHOTO, {"a": 1}], 'Before:\n{"a": 1}'),
        (Batch, [Batch(), PHOTO], '{"items": [], "extra": {}, "size": 0}'),
        (Refund, [{"cents": "50"}, PHOTO], '{"cents": 50}'),
    ],
)
def test_an_image_stays_an_image(result_type, value, text):
    made, resolved = waiting_for(result_type), ResolvedValue(value, 50)
    wait = types.SimpleNamespace(schema=made._result_schema, tool="ask")
    assert (resolved.text_for(wait, made)[0], resolved.images) == (text, (PHOTO,))
    assert resolved.identity != ResolvedValue(Image.from_bytes(picture(colour="blue")), 50).identity


@pytest.mark.parametrize("value", [{"photo": PHOTO}, [[PHOTO]], Refund(PHOTO), File.from_bytes(b"Text.")])
def test_base64_never_passes_for_text(value):
    with pytest.raises(InvalidInput, match=r"image must be|File cannot"):
        ResolvedValue(value, 10_000)


@attrs.define
class Login:
    name: str
    _token: str
    _lock: Any = attrs.field(init=False, factory=threading.Lock)


@pytest.mark.parametrize(("result_type", "text"), [(True, '{"name": "a"}'), (Login, '{"name": "a", "_token": "b"}')])
async def test_a_model_gets_private_fields_only_if_the_type_has_them(result_type, text):
    async with chatting([call("ask"), echo], tools=[waiting_for(result_type)]) as (session, _):
        await conversation.run(session, "go")
        await conversation.resolve(session, (await conversation.pending_waits(session))[0].id, Login("a", "b"))
        assert (await conversation.wait(session)).text == f"re: {text}"
