"""Refusals that would otherwise end every later turn of a session, in the words of real servers."""

import json
from itertools import pairwise

import httpx
import pytest

from pixir_py import Agent, File, Image, Message, ProviderError, ToolCall, conversation
from pixir_py.providers import Fallback, Request, ToolSpec
from pixir_py.providers.failures import from_body
from tests.providers.support import APIS, Sink, Wire, refusal, says
from tests.support import add, chatting, picture

TPM = "Request too large for model `m` on tokens per minute (TPM): Limit 12000, Requested 15000, please reduce it."


def picky(api, complaint, **settings):
    """A provider whose server refuses each body for which `complaint` gives a response, and its `Wire`."""
    wire = Wire(api)
    wire.refused = 0

    def answer(request):
        if response := complaint(request.content):
            wire.refused += 1
            return response
        return wire.answer(request)

    return wire.provider(client=httpx.MockTransport(answer), retries=0, **settings), wire


@pytest.mark.parametrize(
    ("status", "words", "window"),
    [
        (413, TPM, 12_000),
        (429, TPM, 12_000),
        (429, "Rate limit reached on tokens per min (TPM): Limit 30,000, Used 0, Requested 31,000.", 30_000),
        (400, "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000, decrease it", 200_000),
        (400, "prompt is too long: 213462 tokens > 200000 maximum", 200_000),
        (400, "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)", 1_048_575),
        (400, "Input tokens exceed the configured limit of 272000 tokens.", 272_000),
        (400, "prompt token count of 140000 exceeds the limit of 128000", 128_000),
        (400, "Your request exceeded model token limit: 262144 (requested: 300000)", 262_144),
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens).", 8192),
        (400, "This model's maximum context length is 131,072 tokens.", 131_072),
        (400, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32_768),
        (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000", 4096),
        (400, "Input is too long for requested model.", None),
        (400, "The number of tokens to keep from the initial prompt is greater than the context length", None),
        (400, "invalid params, context window exceeds limit", None),
        (500, "Context size has been exceeded.", None),
        (413, "<html>413 Request Entity Too Large</html>", None),
    ],
)
def test_an_overflow_and_its_window(status, words, window):
    failure = from_body({"error": {"message": words}}, status)
    assert (failure.code, failure.window, failure.retry) == ("overflow", window, False)


GEMINI = "You exceeded your current quota, please check your plan and billing details."


@pytest.mark.parametrize(
    ("status", "error", "code", "retry", "wait"),
    [
        (429, "Tokens per min: Limit 300, Used 290, Requested 20. Try again in 1m2.5s.", "rate_limit", True, 62.5),
        (429, "Rate limit reached. Please try again in 20ms.", "rate_limit", True, 0.02),
        (429, "Requests have exceeded the token rate limit. Please retry after 6 seconds.", "rate_limit", True, 6),
        (429, "Too many tokens, please wait before trying again.", "rate_limit", True, None),
        (429, {"message": GEMINI, "details": [{"retryDelay": "58s"}]}, "rate_limit", True, 58),
        (429, {"message": f"{GEMINI} Please retry in 3.5s."}, "rate_limit", True, 3.5),
        (429, {"message": "Quota", "details": [{"quotaId": "RequestsPerDayPerProject"}]}, "rate_limit", False, None),
        (429, {"message": GEMINI, "status": "RESOURCE_EXHAUSTED"}, "rate_limit", True, None),
        (429, TPM.replace("on tokens", "on output tokens"), "refused_request", False, None),
        (429, GEMINI, "quota", False, None),
        (429, "Request too large for m on requests per min (RPM): Limit 0, Requested 1.", "quota", False, None),
        (429, "Insufficient balance or no resource package. Please recharge.", "quota", False, None),
        (429, "Your team has used all available credits.", "quota", False, None),
        (400, "You have reached your specified API usage limits.", "quota", False, None),
        (403, "Key limit exceeded (total limit).", "quota", False, None),
        (400, "Budget has been exceeded! Current cost: 11, Max budget: 10", "quota", False, None),
    ],
)
def test_a_rate_limit_is_told_from_a_spent_quota_and_its_delay_is_read_from_the_body(status, error, code, retry, wait):
    failure = from_body([{"error": error}], status)
    assert (failure.code, failure.retry, failure.wait) == (code, retry, wait)


async def test_the_error_carries_the_servers_delay():
    providers = [
        Wire("chat", httpx.Response(429, headers={"retry-after": s})).provider() for s in ("900", "600", "700")
    ]
    for provider, delay in (providers[0], 900), (Fallback(*providers[1:]), 600):
        with pytest.raises(ProviderError) as caught:
            await provider.complete(Request(messages=[Message("user", "go")]), Sink())
        assert (caught.value.code, caught.value.retry_after) == ("rate_limit", delay)


async def test_a_redirect_names_the_new_address():
    moved = httpx.Response(308, headers={"location": "https://me:pw@h/v2/chat/completions?key=secret"})
    error = (await conversation.run_once(Agent("a", Wire("chat", moved).provider()), "go")).error
    assert "https://h/v2/chat/completions" in error.message and "OPENAI_BASE_URL" in error.message
    assert not any(word in error.message for word in ("provider_opts", "secret", "pw"))


async def test_a_request_over_a_minutes_allowance_is_compacted_with_the_cap_that_the_model_takes():
    def complaint(body):
        if b'"max_tokens"' in body:
            return refusal("Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        return len(body) > 48_000 and refusal(TPM, 413)

    provider, wire = picky("chat", complaint)
    async with chatting(provider) as (session, _):
        await conversation.set_history(session, [Message(role, "word " * 1000) for role in ["user", "assistant"] * 6])
        assert await conversation.chat(session, "go") == "fine"
    assert "max_completion_tokens" in wire.bodies[0] and wire.refused == 2


@pytest.mark.parametrize("most", [8192, 4096])
async def test_our_default_cap_is_lowered_for_a_model_that_refuses_it(most):
    def complaint(body):
        cap = json.loads(body)["max_tokens"]
        return cap > most and refusal(
            f"max_tokens: {cap} > {most}, which is the maximum allowed number of output tokens"
        )

    provider, wire = picky("anthropic", complaint)
    assert (await conversation.complete(provider, "go")).text == "fine" and wire.bodies[0]["max_tokens"] == most
    with pytest.raises(ProviderError, match="maximum allowed"):
        await conversation.complete(provider, "go", provider_opts={"max_tokens": 9000})


IMAGES = [Image.from_bytes(picture(size=(n + 1, 2))) for n in range(6)]


def shown(body):
    return [n for n, image in enumerate(IMAGES) if image.base64.encode() in body]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("refuses", "status", "words", "kept"),
    [
        (len, 404, "No endpoints found that support image input", []),
        (len, 500, "image input is not supported - hint: you may need to provide the mmproj", []),
        (len, 400, "messages[0].content must be a string", []),
        (lambda sent: len(sent) > 4, 400, "Image count 5 exceeds limit 4 per request.", [2, 3, 4, 5]),
        (lambda sent: len(sent) > 2, 413, "Request exceeds the maximum size", [4, 5]),
        (lambda sent: 5 in sent, 500, "failed to process inputs: image: unknown format", [0, 1, 2, 3, 4]),
        (lambda sent: 2 in sent, 400, "Could not process image", [0, 1, 3, 4, 5]),
    ],
)
async def test_a_refused_image_gives_way_to_a_note(api, refuses, status, words, kept):
    provider, wire = picky(api, lambda body: refuses(shown(body)) and refusal(words, status))
    async with chatting(provider) as (session, _):
        for image in IMAGES:
            assert await conversation.chat(session, "Look.", images=[image]) == "fine"
        refused = wire.refused
        assert await conversation.chat(session, "And?") == "fine"
        assert sum(len(message.images) for message in await conversation.history(session)) == 6
    assert shown(wire.requests[-1].content) == kept and wire.refused == refused
    assert wire.requests[-1].content.count(b"cannot see") == 6 - len(kept)


async def test_an_image_left_out_of_one_history_is_still_sent_in_another():
    provider, wire = picky("chat", lambda body: len(shown(body)) > 1 and refusal("At most 1 image(s) may be provided"))
    for images in IMAGES[:2], IMAGES[:1]:
        await provider.complete(Request(messages=[Message("user", "Look.", images=tuple(images))]), Sink())
    assert [shown(request.content) for request in wire.requests] == [[1], [0]]


PDFS = [File.from_bytes(b"%%PDF-1.4 %d %%%%EOF" % n, name=f"{n}.pdf") for n in range(5)]


def read(body):
    return [n for n, pdf in enumerate(PDFS) if pdf.base64.encode() in body]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({0}, "messages.0.content.1.pdf.source.base64.data: A maximum of 100 PDF pages may be provided."),
        ({1, 2}, "The PDF specified is password protected. (request req_123)"),
        ({2}, "Invalid request."),
        ({0, 1, 2, 3}, "unknown variant `file`, expected `text` or `image_url`"),
        ({0, 1, 2, 3}, "Invalid content type. Supported values are: 'text', 'image_url'."),
        ({0, 1, 2, 3}, "These models only support image, and text."),
    ],
)
async def test_only_the_refused_pdfs_are_withheld(api, restarts, bad, words):
    def serve():
        return picky(api, lambda body: bad.intersection(read(body)) and refusal(words))

    provider, wire = serve()
    async with chatting() as (session, _):
        for pdf, image in zip(PDFS[:4], IMAGES, strict=False):
            provider, wire = serve() if restarts else (provider, wire)
            assert await conversation.chat(session, "Read.", files=[pdf], images=[image], provider=provider) == "fine"
        refused = wire.refused
        await conversation.chat(session, "And?", provider=provider)
    body = wire.requests[-1].content
    assert (set(read(body)), shown(body), body.count(b"cannot read")) == ({0, 1, 2, 3} - bad, [0, 1, 2, 3], len(bad))
    assert wire.refused == refused or words == "Invalid request."


async def test_a_bad_image_and_a_bad_pdf_cost_nothing_else():
    def complaint(body):
        return (1 in shown(body) and refusal("Could not process image")) or (0 in read(body) and refusal("Bad PDF."))

    provider, wire = picky("anthropic", complaint)
    await conversation.complete(provider, "Look.", images=IMAGES[:3], files=PDFS[:2])
    assert (shown(wire.requests[-1].content), read(wire.requests[-1].content)) == ([0, 2], [1])


async def test_of_pdfs_that_are_too_long_together_the_oldest_gives_way():
    provider, wire = picky("anthropic", lambda body: len(read(body)) > 2 and refusal("A maximum of 100 PDF pages"))
    await conversation.complete(provider, "Read.", files=PDFS[:3])
    assert read(wire.requests[-1].content) == [1, 2]


async def test_a_refusal_that_is_not_about_attachments_withholds_none_later():
    provider, wire = picky("chat", lambda body: b"seed" in body and refusal("No seed with an image or a file."))
    async with chatting(provider) as (session, _):
        result = await conversation.run(session, "Look.", images=IMAGES, files=PDFS, provider_opts={"seed": 1})
        assert "No seed" in result.error.message and await conversation.chat(session, "Again.") == "fine"
    assert (len(shown(wire.requests[-1].content)), len(read(wire.requests[-1].content))) == (6, 5)


@pytest.mark.parametrize(
    ("count", "words"),
    [
        (150, "Invalid 'tools': array too long. Expected an array with maximum length 128, but got length 150."),
        (150, "Bad request."),
        (70, "'tools' : maximum number of items is 64"),
    ],
)
async def test_too_many_tools_is_an_error_that_names_lazy_tools(count, words):
    request = Request(messages=[Message("user", "go")], tools=[ToolSpec(f"t{n}", "", {}) for n in range(count)])
    with pytest.raises(ProviderError, match=f"{count} tools .* lazy_tools"):
        await Wire("chat", refusal(words)).provider().complete(request, Sink())


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("takes_system", [True, False])
async def test_roles_alternate_for_a_template_that_insists(status, takes_system):
    def complaint(body):
        messages = json.loads(body)["messages"]
        if messages[0]["role"] == "system" and not takes_system:
            return refusal("System role not supported", status)
        roles = [m["role"] for m in messages if m["role"] in ("user", "assistant") and "tool_calls" not in m]
        if any(before == after for before, after in pairwise(["assistant", *roles])):
            return refusal("Conversation roles must alternate user/assistant/user/assistant/...", status)

    provider, wire = picky("chat", complaint)
    history = [Message("assistant", "Hello."), Message("assistant", "Well?"), Message("user", "one")]
    history += [Message("assistant", tool_calls=(ToolCall("add"),)), Message("tool", "3", images=(IMAGES[0],))]
    async with chatting(provider, instructions="Be brief.") as (session, _):
        await conversation.set_history(session, [*history, Message("user", "two")])
        assert await conversation.chat(session, "three") == "fine"
    assert all(text in wire.requests[0].content for text in (b"Be brief.", b"Hello.", b"one", rb"two\n\nthree"))


@pytest.mark.parametrize(
    ("generation", "told"),
    [
        ('{"name": "add", "arguments": {"a": "one"}}', True),
        ('<function=add>{"a": "one"}</function>', True),
        ('{"name": "add", "arguments": {"a": ', True),
        ("I will add them.", False),
    ],
)
@pytest.mark.parametrize("status", [200, 400])
async def test_a_call_that_groq_refused_is_the_models_mistake_to_mend(generation, told, status, autojump_clock):
    error = json.dumps({"error": {"code": "tool_use_failed", "message": "Failed", "failed_generation": generation}})
    wire = Wire("chat", httpx.Response(status, text=f"data: {error}\n\n" if status == 200 else error), says("chat"))
    result = await conversation.run_once(Agent("a", wire.provider(), tools=[add]), "go")
    assert result.text == "fine" and (b"did not run" in wire.requests[1].content) is told
