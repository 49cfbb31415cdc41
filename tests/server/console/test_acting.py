"""Answering, sending, and changing sessions."""

import json
from pathlib import Path

from playwright.sync_api import expect

from pixir_py import Session
from pixir_py.sync import conversation
from pixir_py.testing import Hang, call
from tests.support import picture

from .support import on

BIG = 9007199254740993
HOLD_TIMERS = """() => {
    const [real, held] = [setTimeout, []];
    setTimeout = (...timer) => void held.push(timer);
    releaseTimers = () => ((setTimeout = real), held.forEach((timer) => real(...timer)));
}"""


@on("phone-dark")
def test_a_review_shows_exactly_what_will_run_and_takes_an_edit(console):
    page = console.page
    session = console.start("s", "Refund.", steps=[call("refund", order=BIG, to="a\u202eb")])
    console.open(view="inbox")
    expect(page.locator(".wait .fields")).to_have_text(f'order{BIG}to"a\\u202eb"')
    console.button("Edit").click()
    editor = page.get_by_label("Arguments")
    original = editor.input_value()
    for text, complaint in [("{", "not valid JSON"), ("null", "JSON object"), ('{"order": "many"}', "order")]:
        editor.fill(text)
        console.button("Approve as edited").press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(complaint)
    editor.fill(original.replace(str(BIG), str(BIG + 2)))
    console.button("Approve as edited").click()
    expect(page).to_have_title("pixir-py")
    console.open(session)
    expect(console.log).to_contain_text(f"Paid for order {BIG + 2}")
    expect(console.log).to_contain_text(f"Asked fororder{BIG}")
    assert console.model.paid == [BIG + 2]


@on("phone-light")
def test_questions_and_results_are_given_in_the_inbox_and_in_place(console):
    page = console.page
    sizes = call("ask_user", question="Which size?", choices=["Small", "Large"])
    session = console.start("s", "Go.", steps=[sizes, [call("ask_user", question="Where to?"), call("ship", order=1)]])
    console.open(view="inbox")
    console.button("Large").click()
    page.get_by_role("main").get_by_role("link", name="Go.").last.click()
    expect(console.log.locator(".result")).to_have_text("LargeGiven by token")
    page.get_by_role("textbox", name="Answer").fill("Oslo")
    page.keyboard.press("Enter")
    for text, shown in [('{"parcel": "x"}', "does not fit"), (f'{{"parcel": {BIG}}}', "re: ")]:
        page.get_by_role("textbox", name="Result").fill(text)
        console.button("Give result").press("Enter")
        expect(console.log).to_contain_text(shown)
    results = [message.text for message in conversation.history(session) if message.role == "tool"]
    assert (*results[:2], json.loads(results[2])) == ("Large", "Oslo", {"parcel": BIG})


@on("desktop-dark")
def test_a_decision_that_comes_second_is_told_so(console):
    session = console.start("s", "Refund.", steps=[call("refund", order=1)])
    console.open(session)

    def let_another_go_first(route):
        conversation.decide(session, conversation.pending_reviews(session)[0].id, approve=True, by="another")
        route.continue_()

    console.page.route("**/reviews/*", let_another_go_first)
    console.button("Deny").click()
    expect(console.page.locator(".toast")).to_have_text(
        "Your answer came too late, and was not used. Approved by another."
    )
    expect(console.log).to_contain_text("Approved by another")
    console.button("Dismiss").click()


@on("desktop-light")
def test_a_correction_is_answered_after_an_interrupt_or_taken_back(console):
    console.open(console.start("s", steps=[Hang("Thinking")]))
    console.send("Go to Oslo.")
    expect(console.log).to_contain_text("Thinking")
    console.send("Rome?")
    console.button("Take back").click()
    expect(console.box).to_have_value("Rome?")
    console.send("No, Lima.")
    expect(console.log.locator(".pending")).to_contain_text("No, Lima.")
    console.button("Interrupt").click()
    expect(console.log.locator(".reply")).to_have_text(["Thinking", "re: No, Lima."])
    expect(console.log.locator(".notice")).to_have_count(1)


@on("phone-dark")
def test_nothing_is_done_twice_by_a_double_click(console):
    page = console.page
    console.open(view="new")
    console.button("billing").click()
    for prompt in "One.", "Two.":
        console.box.fill(prompt)
        console.button("Send").dblclick()
        expect(console.log).to_contain_text(f"re: {prompt}")
    (info,) = conversation.list_sessions(console.runtime)
    assert (info.turns, info.agent) == (2, "billing")

    console.log.get_by_text("Turn 1").click()
    console.button("Fork from here").dblclick()
    expect(console.log.get_by_role("link", name="One.")).to_be_visible()
    expect(console.log.locator(".reply")).to_have_text(["re: One."])
    console.log.get_by_role("link", name="One.").click()
    expect(console.log.locator(".reply")).to_have_count(2)
    console.button("Actions").click()
    page.get_by_role("menuitem", name="Fork").dblclick()
    expect(console.log).to_contain_text("Forked from")
    console.to_list()
    page.get_by_label("New session").dblclick()
    expect(page.get_by_role("heading", name="Choose an agent")).to_be_visible()
    assert len(conversation.list_sessions(console.runtime)) == 3


@on("phone-light")
def test_a_draft_stays_with_its_session_and_takes_files(console):
    page, first = console.page, console.start("a", "First.")
    console.start("b", "Second.")
    console.open(first)
    console.box.fill("For the first")
    for title, draft in ("Second.", ""), ("First.", "For the first"):
        console.to_list()
        console.titles.get_by_text(title).click()
        expect(console.log).to_contain_text(title)
        expect(console.box).to_have_value(draft)
    page.reload()
    image = {"name": "a.png", "mimeType": "image/png", "buffer": picture()}
    page.locator("[type=file]").set_input_files([image, {"name": "b.txt", "mimeType": "text/plain", "buffer": b"Hi."}])
    console.button("Send").click()
    expect(console.log).to_contain_text("re: For the first")
    sent = conversation.history(first)[2]
    assert (sent.images[0].data, sent.files[0].text) == (picture(), "Hi.")


@on("phone-dark")
def test_rename_change_agent_export_and_delete(console):
    page, session = console.page, console.start("s", "Hello.")
    console.open(session)
    console.choose("Rename")
    page.get_by_role("textbox", name="Title").fill("A better name")
    console.button("Rename").click()
    expect(page.get_by_role("heading", name="A better name")).to_be_visible()
    console.choose("Change agent")
    console.button("Hand over").click()
    expect(console.log).to_contain_text("'billing' takes over")
    for action, start in ("Markdown", "# A better name"), ("JSON", "["), ("whole log", '{"pixir_export"'):
        with page.expect_download() as download:
            console.choose(action)
        assert Path(download.value.path()).read_text().startswith(start)
    console.choose("Delete")
    console.button("Delete for good").click()
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    console.button("Dismiss").click()
    page.go_back()
    expect(page.get_by_text("There is no such session")).to_be_visible()


@on("desktop-light", any_size=False)
def test_the_keyboard_reaches_each_action_in_a_few_keys_and_keeps_its_place(console):
    page = console.page

    def press(keys):
        for key in keys.split():
            page.keyboard.press(key)

    for number in range(60):
        console.start(f"s{number}")
    for order in 1, 2:
        session = console.start(f"r{order}", f"Refund {order}.", steps=[call("refund", order=order)])
    console.open()
    expect(page.locator(".wait")).to_have_count(2)
    press("r Tab Tab Enter")
    expect(page.locator(".wait")).to_have_count(1)
    expect(page.locator(".card.ended :focus")).to_have_text("Approve")
    expect(console.titles.first).to_have_text("Refund 1.")

    press("Enter j j")
    conversation.update(session, metadata={"moves": "to the top"})
    expect(console.titles.first).to_have_text("Refund 2.")
    expect(page.locator(".session-row").first).to_be_focused()
    press("Enter")
    expect(console.log).to_contain_text("Refund 2.")
    press("r Tab Tab Tab Enter")
    expect(page.get_by_label("Call to refund")).to_contain_text("Denied")
    expect(page.get_by_label("Call to refund")).to_be_focused()
    assert console.model.paid == [1]

    conversation.wait(session)
    console.model.steps.append(Hang("Thinking"))
    press("m h i Enter")
    expect(console.log).to_contain_text("Thinking")
    expect(console.button("Interrupt")).to_be_enabled()
    press("Shift+Tab")
    expect(console.button("Interrupt")).to_be_focused()
    press("Enter")
    expect(console.button("Retry")).to_be_visible()
    press(". Enter X Enter")
    expect(page.get_by_role("heading", name="X", exact=True)).to_be_visible()
    expect(console.button("Actions")).to_be_focused()
    press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next review or question")
    press("Escape")


@on("desktop-dark", any_size=False)
def test_a_click_decides_only_the_review_that_stood_under_the_pointer(console):
    page = console.page

    def pending():
        return {review.session_id: review.id for review in conversation.pending_reviews(console.runtime)}

    def approve(id):
        card = page.locator(".inbox > li", has_text=f"Order {id}.").locator(".wait")
        return card.get_by_role("button", name="Approve")

    def click(count=1):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)

    for id in "abcd":
        console.start(id, f"Order {id}.", steps=[call("refund", order=1)])
    console.open()

    # A double click, however slow, decides one review.
    expect(page.locator(".inbox [data-steady]:not([data-settling])")).to_have_count(4)
    approve("a").hover()
    place = approve("b").bounding_box()
    click()
    expect(approve("a")).to_have_count(0)
    click(2)
    click()
    assert (approve("b").bounding_box(), list(pending())) == (place, ["b", "c", "d"])

    # Someone else decides the review under the pointer, and the page hears of it before the click.
    approve("b").hover()
    conversation.decide(Session(console.runtime, "b"), pending()["b"], approve=False)
    expect(approve("b")).to_have_count(0)
    click()

    # When those cards are closed, the others move up. A button that just moved takes no press.
    page.evaluate(HOLD_TIMERS)
    for _ in "ab":
        console.button("Close this card").first.press("Enter")
    page.mouse.move(5, 5)
    expect(page.locator(".inbox > li")).to_have_count(2)
    page.mouse.move(place["x"] + 5, place["y"] + 5)
    page.mouse.down()
    page.evaluate("releaseTimers()")
    expect(page.locator("[data-settling]")).to_have_count(0)
    page.mouse.up()
    assert approve("d").bounding_box() == place
    approve("c").click()
    expect(approve("c")).to_have_count(0)
    assert list(pending()) == ["d"]


@on("phone-dark")
def test_a_literal_result_is_a_choice(console):
    session = console.start("s", "Send it.", steps=[call("route")])
    console.open(session)
    expect(console.page.locator(".choices button")).to_have_text(["air", "ground"])
    console.button("air").click()
    expect(console.log).to_contain_text("re: air")
