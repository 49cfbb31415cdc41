"""Processes that start in milliseconds: each is forked from a server that has done the imports."""

import multiprocessing
import os
import sys
from contextlib import asynccontextmanager

import pytest
import trio
from trio.lowlevel import FdStream

forkserver = multiprocessing.get_context("forkserver")
forkserver.set_forkserver_preload(["pytest", "pixir_py._public", "pixir_py.testing", "pixir_py.stores.postgres"])


def _child(function, args, stdin, stdout):
    os.dup2(stdin.fileno(), 0)
    os.dup2(stdout.fileno(), 1)
    with open(0) as sys.stdin:
        function(*args)


class Process:
    def __init__(self, process, stdin, stdout):
        self._process, self.stdin, self._stdout = process, stdin, stdout
        self.pid = process.pid

    async def line(self):
        line = b""
        with trio.fail_after(60):
            while not line.endswith(b"\n"):
                line += await self._stdout.receive_some(1) or pytest.fail("the process ended")
        return line.decode().strip()

    def signal(self, number):
        if self._process.exitcode is None:
            os.kill(self._process.pid, number)

    async def wait(self, patience=60):
        with trio.fail_after(patience):
            while self._process.exitcode is None:
                await trio.lowlevel.wait_readable(self._process.sentinel)
        return self._process.exitcode


@asynccontextmanager
async def forked(function, *args):
    """In the current folder, with pipes for its standard input and output. It is killed when the block ends."""
    (stdin, writing), (reading, stdout) = forkserver.Pipe(duplex=False), forkserver.Pipe(duplex=False)
    with stdin, writing, reading, stdout:
        process = forkserver.Process(target=_child, args=(function, args, stdin, stdout))
        process.start()
        ours = FdStream(os.dup(writing.fileno())), FdStream(os.dup(reading.fileno()))
    try:
        yield Process(process, *ours)
    finally:
        process.kill()
        process.join()
        process.close()
        for stream in ours:
            stream.close()
