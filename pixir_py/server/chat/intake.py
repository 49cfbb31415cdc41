"""Taking what is new from the history that a client resends: answers to pending waits, and one user message."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal
from urllib.request import DataHandler, Request

from attrs import frozen

from ... import AlreadyDecided, File, Image, InvalidInput, NothingToResume, Receipt, SessionBusy, Transcript, Wait
from ...aio import conversation
from .. import operations
from ..operations import accepted
from ..responses import Refused
from .thread import Exchange, Origin, Thread, digest

IfBusy = Literal["reject", "queue", "interrupt"]
Answer = tuple[Wait, operations.Decision | operations.Result]


@frozen
class Upload:
    """An attachment of a user message: a `data:` URL, or the address of one that the session has."""

    url: str
    is_image: bool
    name: str | None = None


@frozen
class UserMessage:
    """A user message as the client has it."""

    id: str
    text: str
    uploads: Sequence[Upload]

    @property
    def digest(self) -> str:
        return digest([self.text, [upload.url for upload in self.uploads]])

    def is_unedited(self, prompt: Transcript.Prompt, thread: Thread) -> bool:
        """The client may have the message as it wrote it, or as the hooks left it."""
        stored = [thread.url_of(one) for one in attachments_of(prompt)]
        return self.digest in (Origin.of(prompt).content, digest([prompt.text, stored]))


def attachments_of(prompt: Transcript.Prompt) -> list[Image | File]:
    return [*prompt.images, *prompt.files]


async def give_answers(thread: Thread, answers: Sequence[Answer]) -> None:
    """If another tab was first, its answer stands, and the stream shows the outcome to both."""
    if not answers:
        return
    access, id = thread.access, thread.session.id
    root = await access.root(id)
    for wait, _ in answers:
        if not access.may_end(wait, root):
            raise Refused("forbidden", f"You may not {'decide' if wait.kind == 'review' else 'answer'} {wait.tool!r}.")
    for wait, answer in answers:
        with suppress(AlreadyDecided):
            if isinstance(answer, operations.Decision):
                await operations.decide(access, answer, id, wait.id)
            else:
                await operations.resolve(access, answer, id, wait.id)
    await thread.catch_up()


@frozen
class Prompter:
    """Starts turns in a thread. Each method returns the number of the turn to stream."""

    thread: Thread
    agent: str | None
    if_busy: IfBusy
    client_tools: Sequence[dict[str, Any]] = ()

    async def send(self, message: UserMessage, attempt: str) -> int | None:
        thread, if_busy = self.thread, self.if_busy
        content = await self._content(message)
        if thread.is_waiting and if_busy == "queue":
            # In the queue it might wait for days. But a message that follows a question is how people answer one.
            if any(wait.tool != "ask_user" for wait in thread.waits):
                raise SessionBusy("The last answer still waits for an approval or a result. Give that, or stop it.")
            if_busy = "interrupt"
        await thread.access.get_or_create(thread.session.id, agent=self.agent)
        receipt = await self._send(Origin(message.digest, digest(attempt), message.id), **content, if_busy=if_busy)
        return accepted(receipt, thread.session.id).turn

    async def edit(self, exchange: Exchange, message: UserMessage, attempt: str) -> int | None:
        assert exchange.prompt
        if exchange.prompt.source != "user":
            raise Refused("forbidden", "That message is the application's, so you may not edit it.")
        origin = Origin(message.digest, digest(attempt), message.id)
        return await self._replace(exchange.prompt, origin, await self._content(message))

    async def regenerate(self, exchange: Exchange, attempt: str) -> int | None:
        """After an error the model is only asked again, so the calls that had finished do not run twice."""
        thread, prompt = self.thread, exchange.prompt
        assert prompt
        if has_just_failed(thread, exchange):
            session = await thread.access.session_to_change(thread.session.id)
            with suppress(NothingToResume):  # That, or `busy`, means that a repeat of this request was first.
                await conversation.retry(session, context=thread.access.caller.context)
            return (await thread.catch_up()).exchanges()[-1].turn
        origin = Origin.of(prompt)
        content = {"prompt": prompt.text, "images": prompt.images, "files": prompt.files, "source": prompt.source}
        return await self._replace(
            prompt, Origin(origin.content or digest(""), digest(attempt), origin.message_id), content
        )

    async def _replace(self, prompt: Transcript.Prompt, origin: Origin, content: dict[str, Any]) -> int | None:
        session, in_the_way = self.thread.session, self.thread.open_turn
        receipt = await self._send(origin, **content, replace_from=await self._place_of(prompt))
        if receipt.status == "busy" and in_the_way:  # Only now, when the hooks have let the prompt pass.
            await conversation.interrupt(session, turn=in_the_way)
            receipt = await self._send(origin, **content, replace_from=await self._place_of(prompt))
        return accepted(receipt, session.id).turn

    async def _send(self, origin: Origin, **arguments: Any) -> Receipt:
        access = self.thread.access
        return await conversation.send(
            await access.session_to_change(self.thread.session.id),
            request_id=origin.request_id,
            context=access.caller.context,
            client_tools=self.client_tools,
            **arguments,
        )

    async def _place_of(self, prompt: Transcript.Prompt) -> int:
        """The prompt's index in the model's history. Both are read from the end, since a summary replaces the start."""
        history = await conversation.history(self.thread.session)
        later = [
            entry for entry in (await self.thread.catch_up()).transcript.entries if isinstance(entry, Transcript.Prompt)
        ]
        if prompt not in later:  # The same request has replaced it meanwhile, so `send` will call this one a duplicate.
            return len(history)
        for index in reversed(range(len(history))):
            if (history[index].role, history[index].text) == ("user", later[-1].text) and later.pop().id == prompt.id:
                return index
        raise InvalidInput("That message is now part of a summary, so it cannot be changed. Send a new one.")

    async def _content(self, message: UserMessage) -> dict[str, Any]:
        prompts = [x for x in self.thread.transcript.entries if isinstance(x, Transcript.Prompt)]
        stored = {self.thread.url_of(one): one for prompt in prompts for one in attachments_of(prompt)}
        kept = [stored[x.url] for x in message.uploads if x.url in stored]
        new = [x for x in message.uploads if x.url not in stored]
        images, files = await operations.checked(
            [operations.NewImage(_data_of(x)) for x in new if x.is_image],
            [operations.NewFile(_data_of(x), x.name) for x in new if not x.is_image],
        )
        if not (message.text.strip() or message.uploads):
            raise InvalidInput("The message is empty. Give it some text or a file.")
        return {
            "prompt": message.text,
            "images": [x for x in kept if isinstance(x, Image)] + images,
            "files": [x for x in kept if isinstance(x, File)] + files,
        }


def has_just_failed(thread: Thread, exchange: Exchange) -> bool:
    ending = thread.endings.get(exchange.turn)
    return ending is not None and ending.status == "error" and exchange.turn == thread.exchanges()[-1].turn


def _data_of(upload: Upload) -> bytes:
    if not upload.url.startswith("data:"):
        raise InvalidInput(f"This server fetches no address, such as {upload.url!r:.80}. Send the file's data.")
    try:
        with DataHandler().data_open(Request(upload.url)) as file:
            data: bytes = file.read()
    except ValueError as error:
        raise InvalidInput(f"An attachment's data is malformed: {error}.") from None
    return data
