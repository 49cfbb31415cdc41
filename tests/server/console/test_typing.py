"""What an operator types is never lost, doubled or sent to the wrong place."""

import io
import os
from contextlib import contextmanager

import PIL.Image
import pytest
from playwright.sync_api import expect

from pixir_py import File, Image, Session
from pixir_py.sync import conversation
from pixir_py.testing import Hang, call
from tests.support import picture

from .support import on


@contextmanager
def held(page, pattern):
    """Requests that match wait until the block ends."""
    routes = []
    page.route(pattern, lambda route: routes.append(route) if routes is not None else route.continue_())
    yield
    waiting, routes = routes, None
    for route in waiting:
        route.continue_()


def lose_the_reply(route):
    route.fetch()
    route.abort()


def prompts(session):
    return [message.text for message in conversation.history(session) if message.role == "user"]


def only_session(console):
    (info,) = conversation.list_sessions(console.runtime)
    return Session(console.runtime, info.id)


@on("desktop-light", any_size=False)
@pytest.mark.parametrize("approve", [True, False])
def test_keys_for_a_card_that_was_decided_elsewhere_decide_nothing(console, approve):
    page = console.page
    first, second = (console.start(f"r{n}", f"Refund {n}.", steps=[call("refund", order=n)]) for n in (1, 2))
    console.open(view="inbox")
    note = page.get_by_label("Note").first
    note.focus()
    page.keyboard.type("wrong ")
    conversation.decide(first, conversation.pending_reviews(first)[0].id, approve=approve, by="another")
    expect(page.locator(".card.ended")).to_contain_text(f"{'Approved' if approve else 'Denied'} by another")
    page.keyboard.type("order, never mind")
    expect(note).to_have_value("wrong order, never mind")
    for key in "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    expect(page.locator(".card.ended")).to_contain_text("what you typed was not used")
    console.button("Close this card").click()
    expect(page.locator(".card")).to_have_count(1)
    assert len(conversation.pending_reviews(second)) == 1 and 2 not in console.model.paid


@on("desktop-dark", any_size=False)
def test_a_question_that_ends_keeps_its_box_and_a_deleted_session_takes_no_shortcuts(console):
    page = console.page
    session = console.start("s", "Go.", steps=[call("ask_user", question="Why?"), "Done.", call("refund", order=1)])
    console.open(session)
    answer = page.get_by_role("textbox", name="Answer")
    answer.press_sequentially("be")
    conversation.resolve(session, conversation.pending_waits(session)[0].id, "No reason.", by="another")
    expect(console.log).to_contain_text("Done.")
    page.keyboard.type("cause I am in need\n")
    expect(answer).to_have_value("because I am in need")
    expect(page.locator(".card.ended")).to_contain_text("Answered by another")
    assert prompts(session) == ["Go."]
    console.button("Close this card").click()

    conversation.run(session, "Refund.")
    page.get_by_label("Note").press_sequentially("I ")
    conversation.delete(session)
    expect(page.get_by_text("There is no such session")).to_be_visible()
    page.keyboard.type("need\n")
    assert page.url.endswith("#session=s")


@on("desktop-light", any_size=False)
def test_one_types_on_after_a_new_sessions_first_message(console):
    page = console.page
    console.open(view="new")
    expect(console.box).to_be_focused()
    with held(page, "**/sessions"):
        page.keyboard.type("One.\nTwo.\nand n")
    page.keyboard.type("ow a n")
    expect(console.log).to_contain_text("re: Two.")
    page.keyboard.type("ew one")
    expect(console.box).to_have_value("and now a new one")
    assert prompts(only_session(console)) == ["One.", "Two."]
    console.box.fill("")


@on("desktop-dark", any_size=False)
def test_browsing_by_keys_sends_nothing_and_enter_waits_for_the_search(console):
    page = console.page
    sessions = [console.start(name, f"About {name}.") for name in ("apples", "pears", "plums")]
    console.open()
    expect(console.titles).to_have_count(3)
    for name in "plums", "pears":
        page.keyboard.type("j\n")
        expect(console.log).to_contain_text(f"re: About {name}.")
    page.keyboard.type("/apples\n")
    expect(page.locator(".session-row:focus")).to_contain_text("About apples.")
    assert [len(prompts(session)) for session in sessions] == [1, 1, 1]
    page.get_by_label("Search sessions").fill("")
    expect(console.titles).to_have_count(3)


@on("desktop-light")
def test_a_slow_fork_does_not_take_the_page_and_is_told_from_its_origin(console):
    page = console.page
    console.open(console.start("s", "Hello."))
    with held(page, "**/fork?*"):
        console.choose("Fork")
        console.box.fill("In mid")
    expect(page.locator(".toast")).to_contain_text("The fork is ready")
    page.keyboard.type("-sentence")
    expect(console.box).to_have_value("In mid-sentence")
    console.box.fill("")
    page.get_by_role("link", name="Open it").click()
    expect(page.locator(".heading .tag")).to_have_text("Fork")
    expect(console.log).to_contain_text("re: Hello.\nThe fork begins here", use_inner_text=True)


@on("phone-dark")
def test_after_a_lost_reply_a_message_runs_once_and_the_same_words_run_again(console):
    page = console.page
    console.open(view="new")
    page.route("**/turns?*", lose_the_reply, times=1)
    console.send("yes")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    console.box.fill("meanwhile")
    page.reload()
    console.button("Send again").click()
    expect(console.log.locator(".reply")).to_have_text(["re: yes"])
    expect(console.box).to_have_value("meanwhile")

    page.route("**/turns?*", lose_the_reply, times=1)
    console.send("yes")
    expect(console.log.locator(".reply")).to_have_count(2)
    expect(page.get_by_role("alert")).to_have_count(0)
    page.route("**/turns?*", lambda route: route.abort(), times=1)
    console.send("yes")
    console.button("Send again").click()
    expect(console.log.locator(".reply")).to_have_count(3)
    assert prompts(only_session(console)) == ["yes"] * 3


@on("phone-light")
def test_a_refused_first_message_leaves_no_session_and_another_agent_can_be_chosen(console):
    page = console.page
    console.open(view="new")
    page.locator("[type=file]").set_input_files({"name": "empty.txt", "mimeType": "text/plain", "buffer": b""})
    console.send("Hello.")
    expect(page.get_by_role("alert")).to_contain_text("empty.txt")
    expect(page.get_by_role("alert")).not_to_contain_text("b''")
    assert conversation.list_sessions(console.runtime) == []
    console.button("Remove empty.txt").click()
    page.route("**/turns?*", lambda route: route.abort(), times=1)
    console.button("Send").click()
    expect(console.button("Send again")).to_be_visible()
    console.button("billing").click()
    console.button("Send again").click()
    expect(console.log).to_contain_text("re: Hello.")
    assert [info.agent for info in conversation.list_sessions(console.runtime)] == ["billing"]


@on("phone-light")
def test_files_outlast_taking_back_and_a_reload_and_a_large_photo_is_taken(console):
    page, session = console.page, console.start("s", steps=[Hang("Thinking")])
    conversation.send(session, "First.")
    attached = {"images": [Image.from_bytes(picture())], "files": [File.from_bytes(b"Hi.", name="b.txt")]}
    conversation.send(session, "Second.", if_busy="queue", **attached)
    console.open(session)
    expect(console.log.locator(".pending")).to_contain_text("b.txt")
    expect(console.log.locator(".pending img")).to_be_visible()
    console.button("Take back").click()
    expect(console.box).to_have_value("Second.")
    photo = io.BytesIO()
    PIL.Image.frombytes("RGB", (2400, 1800), os.urandom(2400 * 1800 * 3)).save(photo, "JPEG", quality=95)
    assert photo.tell() > 4_000_000
    page.locator("[type=file]").set_input_files({"name": "c.jpg", "mimeType": "image/jpeg", "buffer": photo.getvalue()})
    console.button("Interrupt").click()
    expect(console.button("Retry")).to_be_visible()
    page.reload()
    console.button("Send").click()
    expect(console.log).to_contain_text("re: Second.")
    sent = conversation.history(session)[-2]
    assert (sent.images[0].data, sent.files[0].text, sent.images[1].media_type) == (picture(), "Hi.", "image/jpeg")


@on("phone-dark")
def test_a_cards_edit_and_note_outlast_leaving_and_a_decided_card_keeps_its_place(console):
    page = console.page
    for order in 1, 2:
        console.start(f"r{order}", f"Refund {order}.", steps=[call("refund", order=order)])
    console.open(view="inbox")
    page.get_by_label("Note").first.fill("Checked.")
    console.button("Edit").first.click()
    page.get_by_label("Arguments").fill('{"order": 9}')
    page.get_by_role("main").get_by_role("link", name="Refund 2.").click()
    expect(console.log).to_be_visible()
    page.go_back()
    page.reload()
    expect(page.get_by_label("Note").first).to_have_value("Checked.")
    # A new card takes no press for a moment, and Playwright scrolls the page each time that it tries a click again.
    expect(page.locator(".inbox [data-steady]:not([data-settling])")).to_have_count(2)
    console.button("Approve as edited").scroll_into_view_if_needed()
    place = console.button("Approve").bounding_box()
    console.button("Approve as edited").click()
    expect(page.locator(".toast")).to_have_text("Approved: refund.")
    expect(page.locator(".card.ended")).to_contain_text("Approved as edited by token")
    assert console.button("Approve").bounding_box() == place
    console.button("Deny").last.click()
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    assert console.model.paid == [9]
