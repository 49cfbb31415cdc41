"""What a conversation shows."""

import re
from pathlib import Path
from types import SimpleNamespace

import trio
from playwright.sync_api import expect

from pixir_py import Citation, File, HostedCall, Image, Message, ProviderError, Usage
from pixir_py.providers import Reply
from pixir_py.sync import conversation
from pixir_py.testing import Hang, call
from tests.support import picture

from .support import on

MARKUP = "<img src=x onerror=alert(1)> ![a](/healthz) [b](javascript:alert(1)) [c](#token=x)"


@on("desktop-light")
def test_each_call_has_its_own_arguments_decision_progress_and_whole_result(console):
    long = "word " * 400 + "the end"
    session = console.start("s", steps=[[call("slow", result=long), call("refund", order=7)], "Done."])
    conversation.send(session, "Go.")
    console.open(session)
    slow, refund = (console.page.get_by_label(f"Call to {name}") for name in ("slow", "refund"))
    expect(slow).to_contain_text("Progresshalfway")
    refund.get_by_label("Note").fill("Paid already.")
    console.button("Deny").click()
    expect(refund).to_contain_text("Result")
    console.model.go_on.set()
    expect(console.log).to_contain_text("Done.")

    console.page.reload()
    expect(refund).to_contain_text(re.compile("refund.*order7.*Denied by token.*Paid already"))
    expect(slow.locator("summary")).to_contain_text(re.compile(r"Done · [\d.]+ m?s"))
    expect(slow.locator(".result")).not_to_contain_text("the end")
    slow.get_by_role("button", name="Show all 2,007 characters").click()
    expect(slow.locator(".result")).to_contain_text(long)


@on("phone-light")
def test_markdown_is_drawn_and_everything_else_stays_text(console):
    page, log = console.page, console.log
    text = f"**Bold** https://example.com\n\n| a | b |\n|---|--:|\n| 1 | 2 |\n\n```python\nimport os\n```\n\n{MARKUP}"
    session = console.start(f"../{MARKUP}", metadata={MARKUP: MARKUP}, state={"big": 2**53 + 1})
    console.model.go_on.set()
    sources = [Citation("https://a.example/page", MARKUP), Citation("javascript:alert(1)", "No link")]
    hosted = {"hosted_calls": [HostedCall("web_search", '{"query": "boots"}')], "sources": sources}
    console.model.steps += [call("slow", result=MARKUP), Reply(text, reasoning="A private thought.", **hosted)]
    notes = File.from_bytes(b"Some notes.", name="notes.txt")
    conversation.run(session, MARKUP + "x" * 200, images=[Image.from_bytes(picture(size=(30, 20)))], files=[notes])
    console.open(session)
    expect(log.locator("strong")).to_have_text("Bold")
    expect(log.locator("pre .hljs-keyword")).to_have_text("import")
    expect(log.locator("td").last).to_have_css("text-align", "right")
    expect(log.locator(".result")).to_have_text(MARKUP)
    links = [link.get_attribute("href") for link in log.get_by_role("link").all()]
    assert links == ["https://example.com", "https://a.example/page"]
    expect(log.get_by_label("Sources").get_by_role("listitem")).to_have_text([f"{MARKUP} a.example", "No link"])
    expect(log).to_contain_text('web_search {"query": "boots"}')
    expect(log.get_by_text("A private thought.")).to_be_hidden()
    log.get_by_text("Reasoning").click()
    expect(log.get_by_text("A private thought.")).to_be_visible()

    with page.expect_download() as download:
        console.button("notes.txt").click()
    assert Path(download.value.path()).read_text() == "Some notes."
    log.locator(".picture").scroll_into_view_if_needed()
    expect(log.locator("img")).to_have_js_property("naturalWidth", 30)
    expect(console.details()).to_contain_text(f"big{2**53 + 1}")
    assert page.locator("img[src=x]").count() == 0


@on("desktop-dark")
def test_a_turn_that_ends_badly_says_so_and_can_be_retried(console):
    steps = [Reply("Once upon", finish="length"), Reply("No.", finish="refusal"), ProviderError("Bad key.", "auth")]
    console.open(console.start("s", "One.", "Two.", "Three.", steps=steps))
    expect(console.log).to_contain_text(re.compile("cut off.*continue.*refused.*Rephrase.*Bad key", re.DOTALL))
    console.model.steps.append(Hang("Half an answer"))
    console.button("Retry").click()
    expect(console.log).to_contain_text("Half an answer")
    console.page.reload()
    expect(console.log.locator(".reply").last).to_have_text("Half an answer")
    console.button("Interrupt").click()
    expect(console.log).to_contain_text("Turn 4 · interrupted")
    console.button("Retry").click()
    expect(console.log.locator(".reply")).to_contain_text(["Once upon", "No.", "re: Three."])
    expect(console.log.locator(".reply")).to_have_count(3)


@on("phone-dark")
def test_a_long_session_opens_at_its_end_and_loads_the_rest_in_place(console):
    session = console.start("s")
    conversation.set_history(session, [Message(("user", "assistant")[n % 2], f"old {n}") for n in range(300)])
    for number in range(100):
        conversation.run(session, f"turn {number}")
    console.open(session)
    prompts = console.log.locator(".prompt")
    expect(console.log.get_by_text("re: turn 99")).to_be_in_viewport()
    expect(prompts).to_have_count(20)
    for count in 40, 60, 80, 180, 250:
        top = prompts.first.text_content()
        console.log.evaluate("log => log.scrollTop = 0")
        expect(prompts).to_have_count(count)
        expect(console.log.get_by_text(top, exact=True)).to_be_in_viewport()
    assert prompts.all_text_contents() == [f"old {n}" for n in range(0, 300, 2)] + [f"turn {n}" for n in range(100)]

    conversation.run(session, "news")
    expect(prompts).to_have_count(251)
    expect(console.log.get_by_text(top, exact=True)).to_be_in_viewport()
    console.button("Latest").click()
    expect(console.log.get_by_text("re: news")).to_be_in_viewport()


@on("desktop-light")
def test_a_tree_a_handoff_a_timer_and_the_waterfall(console):
    page, log = console.page, console.log
    asks = [call("clerk", task="Look into it."), call("expert", task="Pay it."), call("refund", order=7)]
    priced = Reply("Billing here.", usage=Usage(1000, 200, cost=0.5))
    session = console.start("s", "Help.", steps=[*asks, "Paid.", "Settled.", call("transfer_to_billing"), priced])
    conversation.schedule(session, "Ask again.", name="a/b", after=7200)
    console.open(session)
    expect(page.locator(".wait")).to_contain_text("Asked by expert: Pay it.")
    page.get_by_label("Call to clerk").get_by_role("button", name="Approve").click()
    expect(page.locator(".past-review")).to_contain_text(re.compile("refund Approved by token.*order7.*expert"))
    expect(log).to_contain_text(re.compile("Settled.*'billing' takes over.*Billing here"))
    log.get_by_text(re.compile(r"Turn 1 · .*\$0\.50")).click()
    expect(log.locator("tr th")).to_have_text(["Model", "clerk", "Model", "transfer_to_billing", "Model"])
    expect(log.locator("tr").last).to_contain_text("1.2K tokens$0.50")

    details = console.details()
    expect(details.get_by_label("Timers")).to_contain_text("in 2 h")
    console.button("Cancel the timer a/b").click()
    expect(details.locator(".timer")).to_have_count(0)
    assert conversation.timers(session) == []
    details.locator(".tree ul ul").get_by_role("link", name="Pay it.").click()
    expect(page.get_by_label("Call to refund")).to_contain_text("Approved by token")
    expect(console.box).to_have_count(0)
    page.locator(".child-note").get_by_role("link", name="Look into it.").click()
    expect(log).to_contain_text("Settled.")


@on("desktop-dark")
def test_a_child_that_failed_or_was_stopped_says_so(console):
    asks = call("clerk", task="Look.")
    session = console.start("s", "One.", steps=[asks, "Seen."])
    console.start("s", "Two.", steps=[asks, ProviderError("No.", "auth")])
    console.start("s", "Three.", steps=[asks, call("expert", task="Pay."), call("refund", order=1)])
    conversation.interrupt(session)
    console.open(session)
    expect(console.log.locator(".children .status")).to_have_text(["Done", "Failed", "Stopped"])
    expect(console.log.locator(".past-review")).to_contain_text(re.compile("Closed without an answer|Denied"))
    statuses = console.details().locator(".tree ul .status")
    expect(statuses).to_have_text(["Finished", "Error", "Stopped", "Stopped"])


@on("desktop-light", any_size=False)
def test_a_selection_outlasts_the_streaming_of_its_reply(console):
    async def goes_on(request, stream):
        stream.text("First paragraph.\n\nSelect these words")
        await trio.to_thread.run_sync(console.model.go_on.wait, abandon_on_cancel=True)
        stream.text(" and more.\n\nThe end")
        await trio.sleep_forever()

    session = console.start("s")
    conversation.send(session, "Go.", provider=SimpleNamespace(complete=goes_on))
    console.open(session)
    console.log.get_by_text("Select these words").evaluate(
        "p => getSelection().setBaseAndExtent(p.previousElementSibling.firstChild, 6, p.firstChild, 12)"
    )
    console.model.go_on.set()
    expect(console.log).to_contain_text("The end")
    assert console.page.evaluate("getSelection().toString()").split() == ["paragraph.", "Select", "these"]


@on("phone-dark")
def test_a_call_that_no_worker_runs_does_not_spin(console):
    asks = [call("clerk", task="Look."), call("expert", task="Pay."), call("refund", order=1)]
    session = console.start("s", "Go.", steps=asks)
    conversation.decide(session, conversation.pending_reviews(session)[0].id, approve=True, resume=False)
    console.open(session)
    expect(console.page.get_by_label("Call to clerk").locator("summary")).to_contain_text("Stalled")
    expect(console.log.locator(".icon-loader-circle")).to_have_count(0)
    console.button("Resume").click()
    expect(console.log.locator(".children .status")).to_have_text("Done")


@on("desktop-dark")
def test_a_large_result_is_read_whole(console):
    console.open(console.start("s", "Look.", steps=[call("logs", lines=200_000), "Seen."]))
    console.button("Open all 2,288,890 characters").click()
    whole = console.page.get_by_role("dialog")
    expect(whole.locator("pre").last).to_contain_text("line 199999")
    assert "".join(whole.locator("pre").all_text_contents()) == "".join(f"line {n}\n" for n in range(200_000))
    with console.page.expect_download() as download:
        console.button("Download").click()
    assert Path(download.value.path()).stat().st_size == 2_288_890
    console.button("Close").click()
