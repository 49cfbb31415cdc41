"""Rewriting a request that a server refused. Behind a proxy or a base URL, only refusals reveal the server's quirks.

A workaround adds a quirk, or withholds attachments (images and PDFs): they stay in the history, and the model gets
a note in their place. A refusal's words are no proof of its cause, so the candidates are tried one at a time, the
mildest first. One that gets the same refusal again is undone.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, combinations, count, islice

from attrs import evolve
from msgspec.structs import replace

from ..core.messages import Message
from .encoding import GO_ON, Target, without_pdfs
from .failures import Failure
from .presets import FOR_ONE_REQUEST, REMEDIES, Quirk
from .protocol import Request

Places = frozenset[int]
"""Attachments, each by its place among all those of a history."""

_ABOUT_IMAGES = r"image|too much media|multi-?modal|\bvision|content must be a string"
_ABOUT_PDFS = r"pdf|(?<![a-z])(file|document)|content.{0,5}type|content must be a string"
_TOO_MANY = (
    r"too (many|much)|many-image|at most \d|image count|number of images|\d images|per request|total.{0,30}size"
    r"|maximum of \d"
)
_TOO_MANY_BYTES = r"http 413|too.large|payload size"

_MAX_WORKAROUNDS = 60
_MAX_SUBSETS = 15  # every subset of four attachments, or each one of fifteen
_MAX_REMEMBERED = 10_000


class Lessons:
    """What one provider object has learned from its server: the quirks, and the attachments to withhold."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._withheld: dict[int, Places] = {}
        """By the hash of a refused request's attachments, since a limit may be on all of them together."""

    def add_quirks(self, quirks: frozenset[Quirk]) -> None:
        self.target = replace(self.target, quirks=self.target.quirks | quirks)

    def withheld_from(self, history: Sequence[Message]) -> Places:
        """What was withheld from the longest refused request whose attachments this history begins with."""
        if not self._withheld:
            return frozenset()
        return next(filter(None, map(self._withheld.get, reversed(_prefix_hashes(history)))), frozenset())

    def withhold(self, history: Sequence[Message], places: Places) -> None:
        if len(self._withheld) >= _MAX_REMEMBERED:
            self._withheld.clear()
        self._withheld[_prefix_hashes(history)[-1]] = places


class Workarounds:
    """One request's encoding, with the workarounds that it has needed so far."""

    def __init__(self, request: Request, lessons: Lessons, encode: Callable[[Request, Target], bytes]) -> None:
        self._request, self._lessons, self._encode = request, lessons, encode
        self.target, self._withheld = lessons.target, lessons.withheld_from(request.messages)
        self.tried = 0
        self._refusal = ""
        self._candidates: Iterator[tuple[Target, Places]] = iter(())
        """The untried workarounds for that refusal."""
        self._may_remember_attachments = True

    def body(self) -> bytes:
        return self._body_for(self.target, self._withheld)

    def try_next(self, failure: Failure) -> bool:
        """Adopt the next workaround for this failure. Returns `False` if there is none."""
        words = failure.words[:4000].lower()
        refusal = re.sub(r"[\w-]*\d[\w-]*", "", words)  # without places, counts and ids, which change from try to try
        if refusal != self._refusal:  # so the last workaround cured the earlier refusal, and stays
            candidates = self._candidates_for(failure, words, self.target, self._withheld)
            if (first := next(candidates, None)) is None:
                return False
            self._refusal, self._candidates = refusal, chain([first], candidates)
        if self.tried == _MAX_WORKAROUNDS or (candidate := next(self._candidates, None)) is None:
            return False
        self.target, self._withheld = candidate
        self.tried += 1
        return True

    def remember(self) -> None:
        """The request has succeeded, so keep its workarounds for later ones."""
        self._lessons.add_quirks(self.target.quirks - FOR_ONE_REQUEST)
        if self._withheld and self._may_remember_attachments:
            self._lessons.withhold(self._request.messages, self._withheld)

    def _candidates_for(
        self, failure: Failure, words: str, target: Target, withheld: Places
    ) -> Iterator[tuple[Target, Places]]:
        for quirk, signs in REMEDIES.get(failure.code, {}).items():
            if quirk not in target.quirks and re.search(signs, words):
                quirky = replace(target, quirks=target.quirks | {quirk})
                if self._body_for(quirky, withheld) != self._body_for(target, withheld):
                    yield quirky, withheld
        if failure.code in ("authentication", "quota", "rate_limit"):
            return

        images: list[int] = []
        pdfs: list[int] = []
        for place, (_, is_pdf) in enumerate(_attachments(self._request.messages)):
            if place not in withheld and (is_pdf or "no_images" not in target.quirks):
                (pdfs if is_pdf else images).append(place)
        refused = failure.code == "refused_request"
        too_large = failure.code == "overflow" and "token" not in words and bool(re.search(_TOO_MANY_BYTES, words))
        about_images = too_large or (refused and bool(re.search(_ABOUT_IMAGES, words)))
        about_pdfs = too_large or bool(re.search(_ABOUT_PDFS, words))
        too_many = too_large or bool(re.search(_TOO_MANY, words))

        of_images = _image_choices(images, words, too_many) if about_images else iter(())
        # Servers word the refusal of a PDF in too many ways to list, so PDFs are suspects in any refusal.
        of_pdfs = _choices(pdfs, oldest_first=too_many) if about_pdfs or refused else iter(())
        of_both = [images + pdfs] if about_images and images and pdfs else []
        for choice in chain(of_pdfs, of_images, of_both) if about_pdfs else chain(of_images, of_pdfs, of_both):
            # After a passing failure, or a refusal that names no attachment, a later success may be mere chance.
            if failure.retry or not (about_images or about_pdfs):
                self._may_remember_attachments = False
            yield target, withheld.union(choice)

    def _body_for(self, target: Target, withheld: Places) -> bytes:
        request, quirks = self._request, target.quirks
        history = request.messages
        if withheld or "no_images" in quirks:
            history = _with_notes(history, withheld, "no_images" in quirks)
        if "no_system_role" in quirks and request.instructions:
            request, history = evolve(request, instructions=""), [Message("user", request.instructions), *history]
        if "alternating_roles" in quirks:
            history = _alternating(history)
        return self._encode(request if history is request.messages else evolve(request, messages=history), target)


def _attachments(history: Sequence[Message]) -> Iterator[tuple[str, bool]]:
    """Each attachment's id, and whether it is a PDF. A message's images come before its PDFs."""
    for message in history:
        if message.images or message.files:
            yield from ((image.id, False) for image in message.images)
            yield from ((pdf.id, True) for pdf in message._pdfs)


def _prefix_hashes(history: Sequence[Message]) -> list[int]:
    return list(accumulate(_attachments(history), lambda before, one: hash((before, one)), initial=0))


def _choices(sent: list[int], *, oldest_first: bool) -> Iterator[Sequence[int]]:
    """The attachments to try withholding: each one, each two and so on, and then ever more of the oldest."""
    order = sent if oldest_first else sent[::-1]
    subsets = list(islice((x for size in range(len(sent)) for x in combinations(order, size + 1)), _MAX_SUBSETS))
    yield from subsets
    tried = set(map(frozenset, subsets))
    yield from (choice for choice in _older_halves(sent, len(sent)) if frozenset(choice) not in tried)


def _image_choices(sent: list[int], words: str, too_many: bool) -> Iterator[Sequence[int]]:
    """One bad image is most likely the newest. Of too many, keep as many of the newest as the refusal allows."""
    if not too_many:
        yield from _choices(sent, oldest_first=False)
        return
    numbers = map(int, re.findall(r"(?<![\w.\[])\d{1,4}\b", words.partition("(http ")[0]))
    if limit := max((number for number in numbers if number < len(sent)), default=0):
        yield sent[:-limit]
    yield from _older_halves(sent, limit or len(sent))


def _older_halves(sent: list[int], keep: int) -> Iterator[Sequence[int]]:
    """All but the newest half of `keep`, then all but the newest quarter, and at last all."""
    while keep:
        keep //= 2
        yield sent[: len(sent) - keep]


def _with_notes(history: Sequence[Message], withheld: Places, no_images: bool) -> list[Message]:
    """The history with a note in place of each attachment that is withheld."""
    places = count()

    def noted(message: Message) -> Message:
        images = tuple(image for image in message.images if next(places) not in withheld and not no_images)
        if missing := len(message.images) - len(images):
            text = f"{message.text}\n[Images that this model cannot see: {missing}.]"
            message = evolve(message, text=text, images=images)
        return without_pdfs(message, [pdf for pdf in message._pdfs if next(places) in withheld])

    return [noted(message) if message.images or message.files else message for message in history]


def _alternating(history: Sequence[Message]) -> list[Message]:
    """The history with user and assistant strictly alternating. Calls and results count as the assistant's."""
    result: list[Message] = []
    users_turn = True
    for message in history:
        if message.role == "user" and result and result[-1].role == "user":
            before = result.pop()
            text, pdfs = f"{before._wire_text}\n\n{message._wire_text}", (*before._pdfs, *message._pdfs)
            message = Message("user", text, images=before.images + message.images, files=pdfs)
        elif message.role != "tool" and users_turn != (message.role == "user"):
            result.append(Message("user" if users_turn else "assistant", GO_ON))
        result.append(message)
        users_turn = message.role == "assistant" and not message.tool_calls
    return result
