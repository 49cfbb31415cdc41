"""The whole machine: the rules for waits, timers, trees, handoffs, state and hooks."""

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from pixir_py import Budget, call, conversation

from .flows import PLANS
from .machine import How, Machine, hows, mishaps, modes, one_of, options, paces, scripts, setups, sides
from .model import BACKGROUND, FLOWS, MESSAGES, MOVES, NEW_MOVES, TREES, WAITS
from .world import Settings, create

new_scripts = st.lists(one_of(*NEW_MOVES, *NEW_MOVES, *MOVES), min_size=1, max_size=3)
limiting_options = one_of(
    {},
    {"context": "a connection"},
    {"budget": Budget(requests=3)},
    {"budget": Budget(requests=6)},
    {"budget": Budget(tokens=9_000)},
    {"permission_mode": "read_only"},
)
tree_options = options | limiting_options
answers = one_of("yes", "yes", "other", "no")
depths = one_of(*range(1, 16))
"""How many writes a tree gets before something happens to it."""


async def erase(session):
    await conversation.erase(session.runtime, metadata={"of": session.id})


def has_waits(machine):
    return any(story.now.waits for story in machine.world.disk.stories.values() if not story.deleted)


class WholeMachine(Machine):
    @initialize(
        seed=st.integers(0, 255),
        workers=st.tuples(setups, setups),
        fault_rate=one_of(0, 0, 0.03, 0.15),
        lag=one_of(0, 0.1, 3),
        networked=one_of(False, False, True),
        hooked=one_of(False, False, True),
        strict=one_of(False, False, True),
        posts=one_of(False, True),
        moves=scripts | new_scripts,
        then=paces,
    )
    def open(self, seed, workers, fault_rate, lag, networked, moves, then, **features):
        self.begin(seed, workers, fault_rate, lag, networked, moves=moves, then=then, **features)

    def pass_writes(self, count):
        for _ in range(count):
            self.world.advance("write")

    def begin_anew(self, how, move, options, writes):
        self.send(how._replace(fault=None, patience=None, then=0), "interrupt", [move], None, options)
        self.pass_writes(writes)

    @rule(how=hows, if_busy=modes, moves=new_scripts, options=tree_options)
    def send_for_more(self, how, if_busy, moves, options):
        self.send(how, if_busy, moves, None, options)

    # Waits

    @precondition(has_waits)
    @rule(how=hows, answers=st.lists(answers, min_size=1, max_size=4), at_root=one_of(True, True, False))
    def answer(self, how, answers, at_root):
        """More answers than waits come from the other worker, and race."""
        stories = [story for story in self.world.disk.stories.values() if not story.deleted]
        waits = [(story, id, began) for story in stories for id, began in story.now.waits.items()]
        for index, answer in enumerate(answers if waits else ()):
            story, id, began = waits[index % len(waits)]
            while at_root and story.parent:
                story = story.parent
            other, then = not how.other if index % 2 else how.other, how.then if index + 1 == len(answers) else 0
            step = how._replace(session=story, other=other, then=then)
            if id.startswith("review"):
                edits = answer == "other" and "how" in began["arguments"]
                edit = {"arguments": began["arguments"] | {"how": "quickly", "amount": 30}} if edits else {}
                self.call(step, conversation.decide, id, approve=answer != "no", **edit)
            else:
                given = {"error" if answer == "no" else "value": answer + self.world.model.secret}
                self.call(step, conversation.resolve, id, **given)

    @rule(how=hows, move=one_of(*WAITS, *TREES), writes=depths, answers=st.lists(answers, min_size=1, max_size=4))
    def answer_early(self, how, move, writes, answers):
        self.begin_anew(how, move, {}, writes)
        self.answer(how, answers, True)

    @rule(how=hows, context=one_of(None, "a connection"))
    def retry(self, how, context):
        self.call(how, conversation.retry, context=context)

    @rule(other=st.booleans(), times=one_of(1, 2, 5))
    def spoil_context(self, other, times):
        self.world.workers[self.world.slot("s", other)].context_failures = times

    # Timers

    @rule(how=hows, name=one_of("a", "b"), when=one_of(0.0, 0.3, 2.0, 9.0, "*/3 * * * * *"), moves=new_scripts)
    def schedule(self, how, name, when, moves):
        self.world.model.expect(prompt := self.word("reminder"), moves)
        when = {"cron" if isinstance(when, str) else "after": when}
        self.call(how, conversation.schedule, prompt + self.world.model.secret, name=name, **when)

    @rule(how=hows, name=one_of("a", "b"))
    def unschedule(self, how, name):
        self.call(how._replace(then=0), conversation.timers)
        self.call(how._replace(fault=None), conversation.unschedule, name)

    # State and handoffs

    @rule(how=hows)
    def update_state(self, how):
        note = self.word("note")
        self.call(how, conversation.update_state, lambda state: state.setdefault("notes", []).append(note))
        self.call(how._replace(other=not how.other, fault=None, then=0), conversation.state)

    @rule(how=hows, agent=one_of("expert", "helper"))
    def hand_off(self, how, agent):
        self.call(how, conversation.update, agent=agent)

    # Trees

    @rule(move=one_of(*TREES), kill=one_of(False, True), writes=one_of(2, 4, 7))
    def deploy_under_a_tree(self, move, kill, writes):
        self.begin_anew(How(False, 0, None, None, 0), move, {}, 4)
        for _ in range(5):
            self.world.replace(self.world.slot("s", False), Settings(), kill=kill)
            self.pass_writes(writes)

    @rule(move=one_of(*TREES, *WAITS), options=tree_options, writes=depths, other=sides, mishap=mishaps, setup=setups)
    def lose_worker_of_a_tree(self, move, options, writes, other, mishap, setup):
        self.begin_anew(How(False, 0, None, None, 0), move, options, writes)
        self.lose_worker(other, mishap, setup, not setup.auto_resume, 3.0)

    @rule(
        how=hows,
        move=one_of(*TREES),
        writes=depths,
        name=one_of("interrupt", "interrupt", "interrupt_child", "delete_child"),
    )
    def stop_a_tree(self, how, move, writes, name):
        self.begin_anew(how, move, {}, writes)
        how = how._replace(session="child") if name.endswith("child") else how
        if name != "delete_child":
            self.interrupt(how, None, True)
        elif self.story(how).parent:
            self.call(how, conversation.delete)

    @precondition(lambda self: len(self.world.sessions) < 5)
    @rule(how=hows, move=one_of(*TREES), writes=depths, remove=one_of(conversation.delete, erase))
    def delete_a_tree(self, how, move, writes, remove):
        act = self.world.act(0, name := self.word("tree"), create)
        self.world.advance(0.02)
        if act.returned:
            self.world.sessions.append(name)
            self.begin_anew(how := how._replace(session=self.world.disk.stories[name]), move, {}, writes)
            self.call(how, remove)

    @precondition(lambda self: len(self.world.tree_readers) < 2)
    @rule(how=hows)
    def follow_a_tree(self, how):
        self.world.follow_tree(self.world.slot(self.story(how).id, how.other), self.story(how).id)
        self.world.advance(how.then)

    # Workflows

    @rule(how=hows, if_busy=modes, plan=one_of(*PLANS), options=limiting_options)
    def send_a_call(self, how, if_busy, plan, options):
        prompt = call("procedure", plan=plan, tag=self.word("call") + self.world.model.secret)
        self.call(how, conversation.send, prompt, if_busy=if_busy, request_id=None, **options)

    @rule(
        move=one_of(*FLOWS),
        options=tree_options,
        acts=st.lists(st.tuples(depths, st.none() | mishaps, setups, answers), min_size=1, max_size=4),
    )
    def see_a_workflow_through(self, move, options, acts):
        self.begin_anew(here := How(False, 0, None, None, 0), move, options, 1)
        for writes, mishap, setup, answer in acts:
            self.pass_writes(writes % 6)
            if mishap:
                self.lose_worker(False, mishap, setup, not setup.auto_resume, 0.1)
            self.answer(here._replace(other=writes % 2 == 0), [answer], True)

    # Background children and messages

    @rule(
        how=hows,
        move=one_of(*BACKGROUND),
        later=st.lists(one_of(*MESSAGES, *MESSAGES, *NEW_MOVES, *MOVES), max_size=2),
        options=tree_options,
        writes=depths,
        mishap=st.none() | mishaps,
        setup=setups,
    )
    def work_in_the_background(self, how, move, later, options, writes, mishap, setup):
        self.send(how._replace(fault=None, patience=None, then=0), "interrupt", [move, *later], None, options)
        self.pass_writes(writes)
        if mishap:
            self.lose_worker(how.other, mishap, setup, not setup.auto_resume, how.then)

    # The outbox

    @precondition(lambda self: self.world.chat.is_used)
    @rule(how=hows, given_up=one_of(None, 0, 1))
    def operate_the_outbox(self, how, given_up):
        if given_up is None:
            self.call(how, conversation.retry_delivery)
        else:
            self.call(how, self.world.chat.give_up, given_up)

    @precondition(lambda self: self.world.chat.is_used)
    @rule(at=one_of(0, 1, 3, 0.005, 0.01, 1.2), mishap=mishaps, setup=setups, then=paces)
    def lose_worker_as_it_posts(self, at, mishap, setup, then):
        posts = self.world.chat.posts
        count = len(posts)
        self.begin_anew(How(False, 0, None, None, 0), "answers", {}, 1)
        self.world.loop.advance(2.0, until=lambda: len(posts) > count)
        self.world.advance(at)
        other = bool(posts) and posts[-1].worker is not self.world.workers[self.world.slot("s", False)]
        self.lose_worker(other, mishap, setup, False, then)

    # The feed

    @rule(slot=one_of(0, 1), count=one_of(1, 3, 10, 100), then=paces)
    def read_the_feed(self, slot, count, then):
        self.world.read_feed(slot, count)
        self.world.advance(then)
