"""What all promises have in common."""


class Broken(AssertionError):
    def __init__(self, promise, reason):
        super().__init__(f"{promise}: {reason}")
        self.promise = promise


class Promise:
    """`check` is called after each step.

    `check_when_quiet` follows once the faults are healed and nothing more happens by itself, and
    `check_at_rest` after every turn has then been ended.
    """

    def __init__(self, world):
        self.world, self.disk, self.stories = world, world.disk, world.disk.stories
        self._cursors = {}

    def new(self, items):
        """What a growing list has gained since this promise last looked."""
        start, self._cursors[id(items)] = self._cursors.get(id(items), 0), len(items)
        return items[start:]

    def require(self, condition, reason, *evidence):
        if not condition:
            raise Broken(type(self).__name__, "\n  ".join([reason, *map(repr, evidence)]))

    def read(self, session_id, function, *args):
        """At rest: what `function(session, …)` gives."""
        act = self.world.act(0, session_id, function, *args)
        self.world.loop.advance(5.0, until=lambda: act.last is not None)
        self.require(act.returned, "it cannot be read", act)
        return act.result

    def check(self):
        pass

    def check_when_quiet(self):
        pass

    def check_at_rest(self):
        pass
