"""The list of sessions."""

import re

from playwright.sync_api import expect

from pixir_py import ProviderError, Usage
from pixir_py.providers import Reply
from pixir_py.sync import conversation
from pixir_py.testing import call

from .support import on


@on("phone-light")
def test_an_old_failed_session_is_found_by_paging_filters_words_and_id(console):
    page, titles = console.page, console.titles
    console.start("ticket-0042", "Why is my parcel in Paris?", steps=[ProviderError("No.", "refused_request")])
    console.start("invoice", "An invoice.", agent="billing", steps=[Reply("Here.", usage=Usage(9, 1, cost=0.25))])
    for number in range(100):
        console.start(f"s{number}")
    console.open()
    expect(titles).to_have_count(50)
    expect(titles.first).to_have_text("s99")
    console.button("Older").click()
    expect(titles.first).to_have_text("s49")
    console.button("Older").click()
    expect(titles).to_have_text(["An invoice.", "Why is my parcel in Paris?"])
    expect(page.locator(".session-row").first).to_contain_text(re.compile(r"just now.*billing.*\$0\.25"))
    page.reload()
    console.button("Newer").click()
    expect(titles.first).to_have_text("s49")
    page.get_by_label("Last active up to").fill("2001-01-01")
    page.reload()
    expect(page.get_by_label("Last active up to")).to_have_value("2001-01-01")
    console.button("Clear the filters").click()

    expect(console.button("All 102")).to_be_visible()
    console.button("Error 1").click()
    page.reload()
    expect(titles).to_have_text(["Why is my parcel in Paris?"])
    console.button("All 102").click()
    page.get_by_label("Filter by agent").select_option(label="billing (1)")
    expect(titles).to_have_text(["An invoice."])
    page.get_by_label("Filter by agent").select_option("")
    for words, found in [("PARIS parcel", "Why"), ("invoice", "An invoice"), ("et-004", "Why")]:
        page.get_by_label("Search sessions").fill(words)
        expect(titles).to_contain_text([found])
        expect(titles).to_have_count(1)
    page.get_by_label("Search sessions").fill("nowhere")
    console.button("Clear the filters").click()


@on("desktop-dark")
def test_the_list_and_the_inbox_follow_the_store_without_a_request(console):
    page, requests = console.page, []
    console.open()
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    page.on("request", note := lambda request: request.resource_type == "fetch" and requests.append(request.url))
    first = console.start("a", "First.")
    console.start("b", "Second.")
    expect(console.titles).to_have_text(["Second.", "First."])
    console.model.steps.append(call("refund", order=1))
    conversation.run(first, "Again.")
    expect(console.titles).to_have_text(["First.", "Second."])
    expect(page.get_by_role("link", name="Inbox 1 waiting")).to_be_visible()
    expect(page).to_have_title("(1) pixir-py")
    conversation.delete(first)
    expect(console.titles).to_have_text(["Second."])
    page.remove_listener("request", note)
    assert requests == []


@on("desktop-light")
def test_a_search_stays_current_is_counted_and_opens_where_it_matched(console):
    page = console.page
    session = console.start("s", "Hello.", "Meet me at the Zanzibar bar.", steps=["Hi.", "Fine."])
    for number in range(45):
        conversation.run(session, f"turn {number}")
    console.start("other", "Nothing of the kind.")
    console.open()
    page.get_by_label("Search sessions").fill("zanzibar")
    expect(page.locator(".excerpt")).to_have_text("Meet me at the Zanzibar bar.")
    expect(page.locator(".excerpt mark")).to_have_text("Zanzibar")
    expect(console.button("All 1")).to_be_visible()
    console.start("later", "Zanzibar again.")
    expect(console.titles).to_have_text(["Zanzibar again.", "Hello."])
    expect(console.button("All 2")).to_be_visible()
    console.titles.last.click()
    expect(console.log.locator("[data-found]")).to_have_text("Meet me at the Zanzibar bar.")
    expect(console.log.locator("[data-found]")).to_be_in_viewport()
    console.to_list()
    page.get_by_label("Search sessions").fill("")
    expect(console.titles).to_have_count(3)


@on("phone-light")
def test_the_inbox_keeps_its_place(console):
    page = console.page
    sessions = [console.start(f"r{n}", f"Refund {n}.", steps=[call("refund", order=n)]) for n in range(12)]
    console.open(view="inbox")
    link = page.get_by_role("main").get_by_role("link", name="Refund 8.")
    link.scroll_into_view_if_needed()
    place = link.bounding_box()["y"]
    link.click()
    expect(console.log).to_be_visible()
    conversation.interrupt(sessions[0])
    expect(page).to_have_title("(11) pixir-py")
    page.go_back()
    expect(link).to_be_in_viewport()
    assert abs(link.bounding_box()["y"] - place) < 2
