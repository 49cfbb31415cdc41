"""Tabs, tokens and restarts."""

import sys
import time
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.parse import quote, urlsplit

from playwright.sync_api import expect

from tests.server.test_http import served
from tests.support import ROOT

from .support import TOKEN, on

STUCK = """
from pixir_py import Agent, testing
shop = Agent("shop", testing.ScriptedProvider([testing.Hang("Half an answer")]))
"""
BLOCKS_SESSION_A = """
WebSocket = class extends WebSocket {
  constructor(url, protocols) {
    super(url, url.endsWith("id=a") && window.socketOfA ? "refused" : protocols);
    if (url.endsWith("id=a")) window.socketOfA = this;
  }
}
"""


@on("phone-light")
def test_seven_tabs_all_work_and_share_the_token(console):
    console.open(console.start("s"))
    tabs = [console.page.context.new_page() for _ in range(6)]
    for tab in tabs:
        tab.goto(f"{console.url}#session=s")
        expect(tab.get_by_role("log")).to_contain_text("No messages yet")
    console.send("To all.")
    for tab in tabs:
        expect(tab.get_by_role("log")).to_contain_text("re: To all.")
    for tab in tabs:
        tab.close()


@on("phone-dark")
def test_it_works_where_no_websocket_gets_through(console):
    tab = console.page.context.new_page()
    tab.add_init_script("WebSocket = class extends WebSocket { constructor(url) { super(url, 'refused') } }")
    console.open(console.start("s"))
    tab.goto(f"{console.url}#session=s")
    console.send("Hello.")
    expect(tab.get_by_role("log")).to_contain_text("re: Hello.")
    expect(tab.locator(".session-row")).to_contain_text("Hello.")
    tab.close()


@on("phone-dark")
def test_after_a_crash_and_a_new_token_one_signs_in_and_resumes(console):
    page = console.page
    Path("stuck.py").write_text(STUCK)
    with served("--agents", "stuck:shop", PIXIR_TOKEN="old") as (_, url):
        page.goto(f"{url}#token=old&new")
        console.send("Hello.")
        expect(console.log).to_contain_text("Half an answer")
        console.box.fill("Not sent yet")
    expect(page.get_by_text("Not connected")).to_be_visible()
    with served("--port", str(urlsplit(url).port), "--no-auto-resume", PIXIR_TOKEN="new"):
        expect(page.get_by_role("alert")).to_contain_text("does not accept your token")
        page.get_by_label("Token").fill("wrong")
        console.button("Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text("That token is wrong")
        page.get_by_label("Token").fill("new")
        console.button("Sign in").click()
        expect(page.get_by_text("The worker stopped in mid-turn")).to_be_visible()
        expect(console.box).to_have_value("Not sent yet")
        console.button("Resume").click()
        expect(console.log.locator(".reply[aria-busy=false]")).to_contain_text("I am a scripted model")
        expect(console.log.locator(".reply")).to_have_count(1)
        assert "token" not in page.url
        console.to_list()
        console.button("Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()


@on("desktop-light")
def test_make_serve_has_a_review_a_question_a_child_and_a_timer(console):
    page = console.page
    with Popen([sys.executable, ROOT / "examples/serving.py", "--port", "0"], stdout=PIPE, text=True) as process:
        try:
            page.goto(process.stdout.readline().split()[-1] + "&inbox")
            expect(page.locator(".wait h3")).to_have_count(3)
            expect(console.button("Medium")).to_be_visible()
            page.get_by_role("main").get_by_role("link", name="Where is order 7?").click()
            console.log.get_by_role("button", name="Approve").click()
            expect(console.log).to_contain_text("Here is how the refund went. Paid 50 euros")
            expect(console.details()).to_contain_text("Trace parcel NL-205.")
            expect(console.button("Cancel the timer follow-up")).to_be_visible()
        finally:
            process.terminate()


@on("desktop-light", any_size=False)
def test_trouble_ends_with_the_next_connection_and_a_refused_token_waits_for_the_sentence(console, browser):
    console.start("a", "About apples.")
    console.start("b", "About pears.")
    with browser.new_context() as context:
        tab = context.new_page()
        tab.clock.install()
        tab.add_init_script(BLOCKS_SESSION_A)
        tab.goto(f"{console.url}#token={quote(TOKEN)}&session=a")
        expect(tab.get_by_role("log")).to_contain_text("re: About apples.")
        tab.route("**/console/session?id=a", lambda route: route.abort())
        tab.evaluate("socketOfA.close()")
        expect(tab.get_by_text("Not connected")).to_be_visible()
        tab.get_by_role("link", name="About pears.").click()
        expect(tab.get_by_role("log")).to_contain_text("re: About pears.")
        expect(tab.get_by_text("Not connected")).to_be_hidden()

        tab.clock.pause_at(time.time() + 5)
        tab.route("**/turns?*", lambda route: route.fulfill(status=401))
        box = tab.get_by_role("textbox", name="Message")
        box.press_sequentially("One.\n")
        expect(box).to_have_value("One.")
        tab.keyboard.type(" Two.")
        expect(box).to_have_value("One. Two.")
        tab.clock.run_for(2000)
        expect(tab.get_by_label("Token")).to_have_value("")
