"""One Chromium for all the console's tests, and a server and a page for each.

With SCREENSHOTS=DIR each leaves a picture there.
"""

import os
import shutil
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount

from pixir_py import sync
from pixir_py.server import bearer, create_app

from .support import SIZES, TOKEN, Console, Model

FLAGS = ["--disable-gpu", "--disable-software-rasterizer", "--disable-smooth-scrolling"]


@pytest.fixture(scope="package")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def site():
    """A runtime that the tests drive, mounted in Starlette and served by uvicorn in a thread."""
    model = Model()
    with (
        sync.open_runtime(model.agents(), store="memory:", shutdown_grace=0) as runtime,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        app = Starlette(routes=[Mount("/at", create_app(runtime, bearer(TOKEN)))])
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="wsproto", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/at/", runtime, model
        server.should_exit = True
        thread.join()


@pytest.fixture
def console(request, site, browser):
    url, runtime, model = site
    size, scheme = request.param.split("-")
    context = browser.new_context(**SIZES[size], reduced_motion="reduce", color_scheme=scheme)
    page, errors = context.new_page(), []
    page.set_default_timeout(30_000)

    def note_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def note_error(error):
        errors.append(error.stack)

    page.on("pageerror", note_error)
    page.on("console", note_violation)
    yield Console(page, url, runtime, model, is_phone=size == "phone")
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{request.node.name}.png")
    overflow = page.evaluate("document.documentElement.scrollWidth") - page.viewport_size["width"]
    page.remove_listener("pageerror", note_error)
    page.unroute_all()
    context.close()
    model.go_on.set()
    assert (errors, overflow) == ([], 0)
