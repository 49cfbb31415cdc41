"""Taking what is new from the history that a page resends: answers to pending waits, and one user message."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal
from urllib.request import DataHandler, Request

from attrs import evolve, frozen
from msgspec import Struct

from ... import AlreadyDecided, File, Image, InvalidInput, NothingToResume, Receipt, SessionBusy, Transcript, Wait
from ...aio import conversation
from .. import operations
from ..operations import Decision, NewFile, NewImage, Result
from ..responses import Refused
from .thread import Exchange, Origin, Thread, attachments_of, digest

IfBusy = Literal["reject", "queue", "interrupt"]
Prompt = Transcript.Prompt
Answer = tuple[Wait, Decision | Result]


class Upload(Struct):
    """An attachment from a page: a `data:` URL, or the address of one that the session has."""

    url: str
    filename: str | None = None

    def read(self) -> bytes:
        if not self.url.startswith("data:"):
            raise InvalidInput(f"This server fetches no address, such as {self.url!r:.80}. Send the file's data.")
        try:
            with DataHandler().data_open(Request(self.url)) as file:
                data: bytes = file.read()
        except ValueError as error:
            raise InvalidInput(f"An attachment's data is malformed: {error}.") from None
        return data


@frozen
class UserMessage:
    """A user message as the page has it."""

    id: str
    text: str
    uploads: Sequence[Upload]


# Answers to waits


def result_with(text: str, uploads: Sequence[Upload]) -> Result:
    """The result of a page's tool that gave pictures or text files."""
    return Result(text, images=tuple(NewImage(upload.read()) for upload in uploads))


def check_answers(thread: Thread, answers: Sequence[Answer]) -> None:
    for wait, _ in answers:
        if not thread.may_end(wait):
            raise Refused("forbidden", f"You may not {'decide' if wait.kind == 'review' else 'answer'} {wait.tool!r}.")


async def give_answers(thread: Thread, answers: Sequence[Answer]) -> None:
    """If another tab was first, its answer stands, and the stream shows the outcome to both."""
    check_answers(thread, answers)
    for wait, answer in answers:
        with suppress(AlreadyDecided):
            if isinstance(answer, Decision):
                await operations.decide(thread.access, answer, thread.session.id, wait.id)
            else:
                await operations.resolve(thread.access, answer, thread.session.id, wait.id)
    if answers:
        await thread.catch_up()


# Prompts


@frozen
class Prompter:
    """Starts turns in a thread. `send`, `edit` and `regenerate` return the number of the turn to stream.

    A request that is repeated with the same `attempt` starts nothing.
    """

    thread: Thread
    agent: str | None
    if_busy: IfBusy
    after: str = ""
    """The id of the page's copy of the previous answer, where the protocol can carry one."""
    client_tools: Sequence[dict[str, Any]] = ()

    async def send(self, message: UserMessage, attempt: str) -> int | None:
        thread, if_busy = self.thread, self.if_busy
        prompt = await self._as_prompt(message)
        if thread.transcript.is_on_hold and if_busy == "queue":
            # In the queue it might wait for days. But a message that follows a question is how people answer one.
            if any(call.parent or call.tool != "ask_user" for call in thread.transcript.open_calls):
                raise SessionBusy(f"The last answer still {thread.awaited}. Send this after that, or stop it.")
            if_busy = "interrupt"
        await thread.access.get_or_create(thread.session.id, agent=self.agent)
        return operations.accepted(await self._send(prompt, attempt, if_busy=if_busy), thread.session.id).turn

    async def is_edited(self, exchange: Exchange, message: UserMessage) -> bool:
        """The page may have the message as it wrote it, or as the hooks left it."""
        prompt, given = exchange.prompt, await self._as_prompt(message)
        assert prompt
        if [x.id for x in given.images] != [x.id for x in prompt.images] or len(given.files) != len(prompt.files):
            return True
        texts: list[tuple[str | None, str | None]] = [(given.text, prompt.text)]
        texts += [(x.text, y.text) for x, y in zip(given.files, prompt.files, strict=True) if x.data != y.data]
        session, context = self.thread.session, self.thread.access.caller.context
        for text, stored in texts:
            if text is None or (text != stored and await conversation.screen(session, text, context=context) != stored):
                return True
        return False

    async def edit(self, exchange: Exchange, message: UserMessage, attempt: str) -> int | None:
        """Put the message, which may have a new id, in place of the exchange and all after it."""
        assert exchange.prompt
        self.thread.access.check_may_replace(exchange.prompt)
        return await self._replace(exchange.prompt, await self._as_prompt(message), attempt)

    async def regenerate(self, exchange: Exchange, attempt: str) -> int | None:
        """After an error the model is only asked again, so the calls that had finished do not run twice."""
        thread, prompt = self.thread, exchange.prompt
        assert prompt
        thread.access.check_may_replace(prompt)
        if thread.has_just_failed(exchange):
            session = await thread.access.session_to_change(thread.session.id)
            with suppress(NothingToResume):  # That, or `busy`, means that a repeat of this request was first.
                await conversation.retry(session, **thread.access.as_sender)
            return (await thread.catch_up()).exchanges()[-1].turn
        return await self._replace(prompt, evolve(prompt, id=Origin.of(prompt).message_id), attempt)

    async def _replace(self, old: Prompt, new: Prompt, attempt: str) -> int | None:
        session, in_the_way = self.thread.session, self.thread.transcript.turn
        receipt = await self._send(new, attempt, replace_from=await self._index_in_history(old))
        if receipt.status == "busy" and in_the_way:  # Only now, when the hooks have let the prompt pass.
            if any(x.source != "user" for x in await conversation.pending_inputs(session)):
                raise SessionBusy("A message of the application's is waiting for its turn. Try again after that.")
            await conversation.interrupt(session, turn=in_the_way)
            receipt = await self._send(new, attempt, replace_from=await self._index_in_history(old))
        return operations.accepted(receipt, session.id).turn

    async def _send(self, prompt: Prompt, attempt: str, **options: Any) -> Receipt:
        """The prompt's `id` is that of the page's message."""
        access = self.thread.access
        return await conversation.send(
            await access.session_to_change(self.thread.session.id),
            prompt.text,
            images=prompt.images,
            files=prompt.files,
            request_id=Origin(digest(self.after), digest(attempt), prompt.id).request_id,
            client_tools=self.client_tools,
            **access.as_sender,
            **options,
        )

    async def _index_in_history(self, prompt: Prompt) -> int:
        """The history and the transcript are compared from the end, since a summary replaces the history's start."""
        history = await conversation.history(self.thread.session)
        later = [x for x in (await self.thread.catch_up()).transcript.entries if isinstance(x, Prompt)]
        if prompt not in later:  # The same request has replaced it meanwhile, so `send` will call this one a duplicate.
            return len(history)
        for index in reversed(range(len(history))):
            if (history[index].role, history[index].text) == ("user", later[-1].text) and later.pop().id == prompt.id:
                return index
        raise InvalidInput("That message is now part of a summary, so it cannot be changed. Send a new one.")

    async def _as_prompt(self, message: UserMessage) -> Prompt:
        if not (message.text.strip() or message.uploads):
            raise InvalidInput("The message is empty. Give it some text or a file.")
        stored = self._stored_attachments()
        if not self.thread.is_whole and any(x.url not in stored and x.url.startswith("/") for x in message.uploads):
            await self.thread.load(back_to=None)
            stored = self._stored_attachments()
        kept = [stored[x.url] for x in message.uploads if x.url in stored]
        new = [NewFile(x.read(), x.filename) for x in message.uploads if x.url not in stored]
        images, files = await operations.images_and_files(new)
        images = [x for x in kept if isinstance(x, Image)] + images
        files = [x for x in kept if isinstance(x, File)] + files
        return Prompt(id=message.id, turn=None, text=message.text, images=tuple(images), files=tuple(files))

    def _stored_attachments(self) -> dict[str, Image | File]:
        prompts = [x for x in self.thread.transcript.entries if isinstance(x, Prompt)]
        return {self.thread.url_of(one): one for prompt in prompts for one in attachments_of(prompt)}
