"""The console, in real Chromium. With SCREENSHOTS=DIR it leaves pictures there."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.test_http import served

MARKUP = "<img src=x onerror=alert(1)> ![a](x)"


def shoot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_the_console():
    with served("--store", "memory:") as (_, url), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 1100, "height": 620}
        )
        expect.set_options(timeout=30_000)
        errors, log = [], page.get_by_role("log")
        page.on("pageerror", errors.append)

        def send(text):
            page.get_by_label("Message").fill(text)
            page.keyboard.press("Enter")

        page.goto(url)
        page.get_by_role("button", name="New session").press("Enter")
        send(MARKUP)
        expect(log).to_contain_text("You said: <img")
        page.reload()
        expect(log).to_contain_text("Turn 1 · done")
        assert log.locator(".assistant").text_content().startswith(f"You said: {MARKUP}\nI am a scripted model, so")
        assert (page.locator("img").count(), log.locator(".assistant").count(), "token" in page.url) == (0, 1, False)

        send("word " * 500)
        expect(log).to_contain_text("You said: word")
        page.get_by_role("button", name="Interrupt").click()
        expect(log).to_contain_text("Turn 2 · interrupted")
        page.get_by_role("button", name="Fork").click()
        expect(page.locator("#sessions li")).to_have_count(2)
        expect(log.locator(".user")).to_have_count(2)

        page.get_by_role("button", name="New session").click()
        expect(log).to_be_empty()
        send("Please refund order 7.")
        page.get_by_role("button", name="Approve").click()
        expect(log).to_contain_text("Turn 1 · done")
        log.locator("summary").click()
        expect(log.locator("table")).to_contain_text("tokens in")
        send("Refund it once more.")
        page.get_by_label("Note").fill("Already paid.")
        expect(page.locator("#sessions")).to_contain_text("waiting")
        shoot(page, "light")
        page.get_by_role("button", name="Deny").click()
        expect(log).to_contain_text("Note: Already paid.")
        page.get_by_label("Search sessions").fill("once more")
        expect(page.locator("#sessions li")).to_have_count(1)

        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 375, "height": 667})
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        shoot(page, "phone")
        page.get_by_role("link", name="Sessions").click()
        expect(page.get_by_label("Search sessions")).to_be_visible()
        assert errors == []
