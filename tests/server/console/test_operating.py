"""Ratings, spending, requests, and what is undelivered."""

import json
import re
from pathlib import Path

from playwright.sync_api import expect

from pixir_py import ProviderError, Usage, call
from pixir_py.providers import Reply
from pixir_py.sync import conversation

from .support import on


@on("desktop-light")
def test_a_turn_is_rated_with_a_note_and_a_filter_opens_the_disliked_turn(console):
    page, log = console.page, console.log
    long = console.start("long", *(f"turn {number}" for number in range(30)))
    conversation.rate(long, 2, "down", note="Wrong <b>size</b>.", by="ann")
    conversation.rate(long, 9, "down")
    conversation.rate(long, 9, "up")
    console.open(console.start("s", "Hello."))
    console.button("Bad answer").click()
    console.button("Add a note").click()
    page.keyboard.type("Too ")
    page.reload()
    page.get_by_label("Note on the rating").press("End")
    page.keyboard.type("short.\n")
    expect(log.locator(".rating")).to_have_text(re.compile("Disliked by token.*Too short"))
    console.button("Bad answer").click()

    console.to_list()
    console.button("Disliked").click()
    expect(page.locator(".excerpt")).to_have_text(["Turn 1: Too short.", "Turn 2: Wrong <b>size</b>."])
    console.button("Liked").click()
    expect(console.button("All 1")).to_be_visible()
    expect(page.locator(".excerpt")).to_have_text(["Turn 9: turn 8"])
    console.button("Disliked").click()
    page.get_by_role("link", name="Wrong").click()
    expect(log.locator("[data-found]")).to_have_text("re: turn 1")
    expect(log.get_by_text("Disliked by ann")).to_be_in_viewport()
    expect(log.locator(".rating")).to_contain_text(["Wrong <b>size</b>.", "Liked"])
    console.to_list()
    console.button("Disliked").click()


@on("phone-dark")
def test_spending_is_shown_by_day_and_account_and_outlasts_a_session(console):
    page = console.page
    for id, account, cost in ("a", "acme", 300), ("b", "acme", 100), ("c", "<i>zeta</i>", 200):
        session = console.start(f"{id}", "Hi.", account=account, steps=[Reply("Hi.", usage=Usage(900, 100, cost=cost))])
    conversation.delete(session)
    console.open()
    page.get_by_role("link", name="Spending").click()
    rows = page.locator(".spending tbody tr")
    expect(rows.nth(0).locator("th, td")).to_have_text(["acme", "2", "2,000", "$400.00"])
    expect(rows.nth(1).locator("th, td")).to_have_text(["<i>zeta</i>", "1", "1,000", "$200.00"])
    days = page.get_by_label("Cost by day").get_by_role("button")
    expect(days).to_have_count(30)
    acme, zeta = (page.locator(f".bars [data-colour='{n}']").last.bounding_box()["height"] for n in (0, 1))
    assert round(acme / zeta, 1) == 2
    days.first.click()
    expect(rows).to_have_count(0)
    console.button("Agent").click()
    expect(rows.first).to_contain_text("shop")
    console.button("Account").click()


@on("phone-light")
def test_an_undelivered_message_is_given_up_and_the_next_is_retried(console):
    page = console.page
    console.start("s", "One.", "Two.", agent="bot")
    console.open()
    page.get_by_role("link", name="Undelivered 2").click()
    expect(page.locator(".outgoing")).to_contain_text([re.compile(r"failed.*re: One\..*service is down"), "re: Two."])
    console.button("Give up").first.click()
    console.button("Give up for good").click()
    expect(page.locator(".outgoing")).to_have_text([re.compile(r"failed.*re: Two\.")])
    with page.expect_response("**/undelivered/retry?*") as response:
        console.button("Retry now").click()
    assert response.value.json() == {"retried": True}
    console.model.go_on.set()
    page.mouse.move(0, 0)
    expect(page.get_by_text("Everything is delivered")).to_be_visible()
    assert console.model.posted == ["re: Two."]


@on("desktop-dark")
def test_each_reply_and_each_failed_request_has_what_was_sent(console):
    page, sent = console.page, console.page.get_by_role("dialog")
    steps = [call("logs", lines=2), "Seen.", ProviderError("No.", "auth")]
    console.open(console.start("s", "<b>Look</b>.", "Again.", steps=steps, instructions="Be brief."))
    expect(console.button("View the request")).to_have_count(2)
    console.button("View the request").first.click()
    expect(sent.locator(".part")).to_have_text(["User<b>Look</b>."])
    expect(sent).to_contain_text("Be brief.")
    console.button("Close").click()
    console.log.get_by_text(re.compile("^Turn 2")).click()
    console.button("Model (failed)").click()
    expect(sent.locator(".part")).to_contain_text(["Look", '"lines"', "line 1", "Seen.", "Again."])
    sent.get_by_text(re.compile(r"^\d+ tools")).click()
    sent.get_by_text("refund", exact=True).click()
    expect(sent.get_by_text("Pay a customer back.")).to_be_visible()
    with page.expect_download() as download:
        console.button("Download").click()
    assert "Be brief." in json.loads(Path(download.value.path()).read_text())["instructions"]
    console.button("Close").click()
