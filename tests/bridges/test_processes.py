"""A bridged runtime at its process's exit, under Ctrl-C, and across a fork."""

import itertools
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import httpx
import pytest

from pixir_py import bridges, sync
from tests.bridges.test_bridges import agent

PRELUDE = """
import asyncio, atexit, contextlib, os, sys
from pixir_py import Agent, RuntimeClosed, aio, sync
from pixir_py.testing import Hang, ScriptedProvider

def agents(*script):
    return [Agent("a", ScriptedProvider(list(script)))]

stack = contextlib.ExitStack()
"""


def run_program(code):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_a_process_exits_with_its_runtimes_still_open():
    run_program("""
        runtime = stack.enter_context(sync.open_runtime(agents(Hang()), shutdown_grace=1000))
        session = sync.conversation.start(runtime, id="abandoned", create=True)
        stack.enter_context(sync.conversation.subscribe(session))
        sync.conversation.send(session, "go")

        closed_at_exit = contextlib.ExitStack()
        atexit.register(closed_at_exit.close)
        other = closed_at_exit.enter_context(sync.open_runtime(agents("word " * 1000)))
        sync.conversation.send(sync.conversation.start(other, id="drained", create=True), "go")
    """)
    with sync.open_runtime() as runtime:
        statuses = {info.id: info.status for info in sync.conversation.list_sessions(runtime)}
    assert statuses == {"abandoned": "orphaned", "drained": "finished"}


def test_a_forked_child_is_refused_its_parents_runtime_and_can_open_its_own():
    lines = run_program("""
        with sync.open_runtime(agents("parent")) as runtime:
            session = sync.conversation.start(runtime)
            events = stack.enter_context(sync.conversation.subscribe(session))
            if os.fork() == 0:
                for use in (
                    lambda: sync.conversation.chat(session, "go"),
                    lambda: asyncio.run(aio.conversation.history(session)),
                    lambda: sync.conversation.subscribe(session).__enter__(),
                    lambda: sync.transfer.export_session(session),
                    lambda: next(events),
                ):
                    try:
                        use()
                    except RuntimeClosed as error:
                        print("fork" in str(error))
                with sync.open_runtime(agents("child"), store="memory:") as own:
                    print(sync.conversation.chat(sync.conversation.start(own), "go"))
                sys.exit()
            print(os.wait()[1], sync.conversation.chat(session, "go"))
    """)
    assert lines == ["True"] * 5 + ["child", "0 parent"]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_ctrl_c_at_any_line_of_a_blocking_call_leaves_the_runtime_usable():
    def interrupt_at_line(number):
        lines = itertools.count()

        def trace(frame, event, argument):
            if event == "line" and next(lines) == number:
                raise KeyboardInterrupt
            return trace if Path(frame.f_code.co_filename).parent == Path(bridges.__file__).parent else None

        return trace

    with sync.open_runtime([agent()], store="memory:") as runtime:
        session, tracer = sync.conversation.start(runtime), sys.gettrace()
        for number in itertools.count():
            sys.settrace(interrupt_at_line(number))
            try:
                sync.conversation.history(session)
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(tracer)
            assert sync.conversation.history(session) == []
        assert number > 20


WSGI_APP = """
preloaded = stack.enter_context(sync.open_runtime(agents()))
sync.conversation.start(preloaded, id="s", create=True)

def app(environ, start_response):
    start_response("200 OK", [])
    try:
        if environ["PATH_INFO"] == "/preloaded":
            runtime = preloaded
        else:
            runtime = stack.enter_context(sync.open_runtime(agents("stored")))
        return [sync.conversation.chat(sync.conversation.start(runtime, id="s"), "go").encode()]
    except RuntimeClosed as error:
        return [error.message.encode()]
"""


def test_under_gunicorn_with_preload(tmp_path):
    (tmp_path / "shop.py").write_text(PRELUDE + WSGI_APP)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        options = ["--preload", "--workers", "2", "--no-control-socket", "--graceful-timeout", "100"]
        command = [sys.executable, "-m", "gunicorn", *options, "--bind", f"fd://{fd}", "shop:app"]
        with subprocess.Popen(command, pass_fds=[fd], stderr=subprocess.PIPE, text=True) as process:
            try:
                assert "before a fork" in httpx.get(f"{url}/preloaded", timeout=60).text
                assert [httpx.get(url, timeout=60).text for _ in range(4)] == ["stored"] * 4
            finally:
                process.terminate()
            assert "Traceback" not in process.communicate(timeout=60)[1]
    with sync.open_runtime() as runtime:
        history = sync.conversation.history(sync.conversation.start(runtime, id="s"))
    assert (process.returncode, [message.text for message in history]) == (0, ["go", "stored"] * 4)


def test_a_tool_that_the_exit_breaks_is_not_stored_as_having_failed():
    run_program("""
        import threading
        from pixir_py import call

        exiting = threading.Event()

        async def save():
            while not exiting.is_set():
                await asyncio.sleep(0.01)
            await asyncio.to_thread(print)

        agent = Agent("a", ScriptedProvider([call(save), "Done."]), tools=[save])
        runtime = stack.enter_context(sync.open_runtime([agent], shutdown_grace=0.5))
        atexit.register(stack.close)
        atexit.register(exiting.set)
        sync.conversation.send(sync.conversation.start(runtime, id="s", create=True), "go")
    """)
    with sync.open_runtime() as runtime:
        assert sync.conversation.get(runtime, "s").status == "orphaned"
