"""Workflows' steps, and children in the background."""

import os
import re
from pathlib import Path

from playwright.sync_api import expect

from pixir_py import call
from pixir_py.sync import conversation, transfer

from .support import on


@on("desktop-light")
def test_steps_are_a_live_tree_that_says_what_it_waits_for(console):
    page, session = console.page, console.start("s")
    console.open(session)
    conversation.run(session, call("settle", orders=7))
    steps, awaited = page.get_by_role("region", name="Steps"), page.get_by_role("list", name="Waits for")
    expect(awaited).to_have_text("approval of refund (7)")
    expect(steps.locator(".wait")).to_have_count(5)
    steps.get_by_role("button", name="refund order=6").click()
    card = steps.locator(".wait", has_text="order6")
    card.get_by_label("Note").fill("Checked.")
    steps.get_by_role("button", name="refund order=5").click()
    card.get_by_role("button", name="Approve").click()
    steps.get_by_role("button", name="refund order=6").click()
    expect(page.get_by_label("Call to refund")).to_contain_text(re.compile("Approved by token.*Checked"))
    for review in conversation.pending_reviews(session):
        conversation.decide(session, review.id, approve=True)
    expect(awaited).to_have_text("the end of a sleep (7), the first in 1 d")
    expect(page.locator(".turn-bar")).to_contain_text("next sleep ends in 1 d")

    page.reload()
    expect(page.locator(".heading h2")).to_have_text('settle {"orders": 7}')
    expect(console.log.locator(".icon-loader-circle")).to_have_count(0)
    expect(steps.locator("h4").first).to_have_text("22 steps")
    branch = steps.locator("li", has=page.get_by_role("button", name="Branch 3")).last
    expect(branch.locator("code b")).to_have_text(["flow.ask", "refund", "flow.sleep"])
    steps.get_by_role("button", name="logs lines=300").click()
    console.button("Open all 2,590 characters").click()
    expect(page.get_by_role("dialog")).to_contain_text("line 299")
    console.button("Close").click()
    console.log.get_by_text(re.compile("^Turn 1")).click()
    expect(console.log.locator("tr th")).to_have_text(["settle"])


@on("phone-dark")
def test_changed_code_shows_both_steps(console):
    session = console.start("s", call("settle", orders=1))
    conversation.decide(session, conversation.pending_reviews(session)[0].id, approve=True, resume=False)
    Path("run.jsonl").write_text(transfer.export_session(session))
    console.model.lines = 301
    console.open(transfer.import_file(console.runtime, "run.jsonl", id="copy").session)
    console.button("Resume").click()
    sides = console.page.get_by_label("The workflow has changed").locator(".sides > div")
    expect(sides).to_have_text(['Recordedlogs {"lines":300}', 'Nowlogs {"lines":301}'])
    expect(sides.locator("mark")).to_have_text(["300", "301"])
    console.model.lines = 300
    console.button("Resume").click()
    expect(console.page.get_by_role("list", name="Waits for")).to_contain_text("sleep")


@on("desktop-dark")
def test_among_thousands_of_steps_a_failed_one_is_found_and_few_are_drawn(console):
    count = 10_000 if os.environ.get("SOAK") else 1_000
    console.open(console.start("s", call("audit", count=count)))
    steps = console.page.get_by_role("region", name="Steps")
    expect(steps.locator("h4").first).to_have_text(f"{count + 1:,} steps")
    expect(console.button("Show earlier messages")).to_have_count(0)
    steps.get_by_role("button", name="Side by side").click()
    steps.get_by_role("button", name="901 to 1,000").click()
    expect(steps.get_by_role("button", name="check number=999")).to_be_visible()
    assert steps.locator("li").count() < 250
    steps.get_by_role("button", name="Failed").first.click()
    steps.get_by_role("button", name="check number=77 ").click()
    expect(console.page.get_by_label("Call to check")).to_contain_text("Number 77 is wrong.")
    console.button("Approve").click()
    expect(console.log).to_contain_text("Turn 1 · ")
    expect(console.page.get_by_label("Call to audit").locator("summary")).to_contain_text("Done")


@on("phone-light")
def test_background_children_are_seen_long_after_their_calls_and_their_messages_are_marked(console):
    page, log = console.page, console.log
    session = console.start("s", "Go.", steps=[[call("helper", task=x) for x in ("Pay.", "Look.", "Idle.")], "Begun."])
    for number in range(21):
        conversation.run(session, f"turn {number}")
    console.open(session)
    at_work = page.get_by_label("In the background").get_by_role("link")
    for text in "helperPay.Waiting", "helperLook.Running", "helperIdle.Running":  # parallel calls end in any order
        expect(at_work.filter(has_text=text)).to_have_count(1)
    expect(at_work).to_have_count(3)
    expect(page.locator(".wait")).to_contain_text("Asked by helper: Pay.")
    console.button("Stop Idle.").click()
    console.button("Approve").click()
    expect(at_work).to_have_text(["helperLook.Running"])
    console.model.go_on.set()
    expect(at_work).to_have_count(0)
    messages = log.get_by_role("article", name="From an agent")
    expect(messages).to_have_count(3)
    messages.filter(has_text="Paid for order 5.").get_by_role("link", name="From an agent").click()
    expect(page.get_by_label("Call to refund")).to_contain_text("Approved by token")
    assert console.model.paid == [5]

    console.open(console.start("other", "Go.", steps=[call("helper", task="Pay."), "Begun."]))
    began = page.get_by_label("Call to helper")
    expect(page.locator(".wait")).to_have_count(1)
    expect(began.locator(".status")).to_have_text("Background")
    console.button("Deny").click()
    expect(began).to_contain_text(re.compile("Pay.Done.*refund Denied by token"))
