"""The command in a real pseudo-terminal, read through a terminal emulator."""

import sys
import time
from contextlib import suppress

import pexpect
import pyte

ESC, UP = "\x1b", "\x1b[A"
CTRL_C, CTRL_D, CTRL_G, CTRL_O, CTRL_U = "\x03\x04\x07\x0f\x15"


class Screen(pyte.Screen):
    def erase_in_display(self, how=0, *args, **kwargs):
        """As pyte's, but without filling each of the empty rows below the cursor, which is slow on a tall screen."""
        if how != 0:
            return super().erase_in_display(how, *args, **kwargs)
        for y in [y for y, row in self.buffer.items() if y > self.cursor.y and row]:
            self.buffer[y].clear()
            self.dirty.add(y)
        self.erase_in_line(0)


class Terminal:
    def __init__(self, *args, columns=80, rows=500):
        self.screen, self.raw = Screen(columns, rows), ""
        self.stream = pyte.Stream(self.screen)
        command = ["-m", "pixir_py", *args]
        self.child = pexpect.spawn(sys.executable, command, dimensions=(rows, columns), encoding="utf-8")
        self.child.delaybeforesend = self.child.ptyproc.delayafterclose = 0
        self.screen.write_process_input = self.child.send
        self._lines = {}

    @property
    def text(self):
        for y in self.screen.dirty:
            row = self.screen.buffer[y]
            self._lines[y] = "".join(row[x].data for x in range(max(row, default=-1) + 1)).rstrip()
        self.screen.dirty.clear()
        return "\n".join(self._lines[y] for y in range(self.screen.lines)).rstrip()

    def until(self, holds, what):
        deadline = time.monotonic() + 60
        while not holds(self.text):
            assert time.monotonic() < deadline, f"{what!r} is not in:\n{self.text}"
            with suppress(pexpect.TIMEOUT):
                self.raw += (data := self.child.read_nonblocking(65536, 0.5))
                self.stream.feed(data)

    def shows(self, text, count=1):
        self.until(lambda screen: screen.count(text) >= count, text)

    def says(self, keys, text):
        """Type, and wait until the text is on the screen once more than it was."""
        before = self.text.count(text)
        self.child.send(keys)
        self.shows(text, before + 1)

    def asks(self, keys, call, choices="y: yes"):
        """Type, and wait until that call is on the screen with the choices under it."""
        self.says(keys, call)
        self.until(lambda screen: choices in screen.rpartition(call)[2], "The question")

    def has_input(self, keys, line):
        self.child.send(keys)
        self.until(lambda screen: screen.endswith(f"\n> {line}".rstrip()), f"The input {line}")

    def finishes(self, keys):
        """Type, and wait until a turn has ended and the chat is idle."""
        self.says(keys, "tokens in")
        self.until(lambda screen: "…" not in screen.rpartition("tokens in")[2] and screen.endswith(">"), "The input")

    def leaves(self, keys=CTRL_D):
        self.child.send(keys)
        self.child.expect(pexpect.EOF, timeout=60)
        self.raw += self.child.before
        self.stream.feed(self.child.before)
        assert self.child.wait() == 0
