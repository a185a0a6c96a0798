"""The step finder, fed by simulated programs. No kernel, clock or profiler is involved."""

from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profmagic._capture.steps import events
from profmagic._capture.steps.finder import StepFinder
from profmagic._capture.steps.schedule import Schedule


class Program:
    """Reports as a rewritten cell does. Each piece of work takes one tick, and has a tag."""

    def __init__(self, **options):
        self.finder = StepFinder(Schedule(), **options)
        self.work_done, self.steps, self.running = [], [], []
        self.reported = self.events = 0
        self.feed(events.RecordingBegan())

    def feed(self, event):
        self.events += 1
        self.steps += self.finder.feed(event, len(self.work_done))[1]

    def call(self, event):
        for line in self.running[self.reported :]:
            self.feed(events.LoopEntered(line))
        self.reported = len(self.running)
        if event is not None:
            self.feed(event)

    def loop(self, line, items):
        self.running.append(line)
        if line not in self.finder.muted:
            self.call(None)
        for item in range(items) if isinstance(items, int) else items:
            yield item
            if line not in self.finder.muted:
                self.feed(events.LoopTurned(line))
        self.running.pop()
        if self.reported > len(self.running):
            self.reported = len(self.running)
            self.feed(events.LoopLeft(line))

    def work(self, tag):
        self.work_done.append(tag)

    def model(self, tag, model="model", site=None):
        watched = self.finder.needs_model_calls
        if watched:
            self.call(events.ModelCalled(model, site))
        self.work(tag)
        if watched:
            self.call(events.ModelReturned(model))

    def step(self, tag, optimizer="opt", by_the_cell=True):
        self.work(tag)
        if self.finder.needs_optimizer_steps:
            self.call(events.OptimizerStepped(optimizer, by_the_cell))

    def shown(self):
        """The leader's signal, and the tags of the work in each of its steps."""
        leader = self.finder.leader()
        steps = [each for each in self.steps if each.candidate is leader]
        assert [each.number for each in steps] == list(range(len(steps)))
        work = ["".join(self.work_done[each.begin.time_ns : each.end.time_ns]) for each in steps]
        return leader and leader.signal, work


def over_optimizers(p):
    for _ in p.loop(1, 3):
        p.model("f")
        for each in p.loop(2, "AB"):
            p.step(each, each)
        p.work("z")


def micro_batches(p):
    for _ in p.loop(1, 3):
        p.work("d")
        for micro in p.loop(2, 3):
            p.model("f")
            if micro == 2:
                p.step("S")
        p.work("z")


def retries(p):
    for attempts in p.loop(1, [1, 3, 2]):
        p.work("d")
        for attempt in p.loop(2, attempts):
            p.model("f")
            if attempt == attempts - 1:
                p.step("S")


def epochs(p):
    for _ in p.loop(1, 2):
        p.work("shuffle")
        for _ in p.loop(2, 2):
            p.model("f"), p.step("S"), p.work("z")
        p.model("eval")


def accumulation_across_epochs(p):
    for epoch in p.loop(1, 2):
        for batch in p.loop(2, 5):
            p.model("f")
            if (epoch * 5 + batch) % 2:
                p.step("S")


def a_step_function(p):
    for _ in p.loop(1, 3):
        p.model("f"), p.step("S", by_the_cell=False), p.work("z")


def an_epoch_function(p):
    for _ in p.loop(1, 2):
        for _ in range(2):
            p.model("f"), p.step("S", by_the_cell=False)


def twice_in_an_iteration(p):
    for _ in p.loop(1, 2):
        p.model("f"), p.step("S"), p.model("g"), p.step("S")


def critic_and_generator(p):
    for _ in p.loop(1, 3):
        for _ in p.loop(2, 2):
            p.step("C", "critic")
        p.step("G", "generator")


def a_rare_second_optimizer(p):
    for n in p.loop(1, 4):
        p.step("S")
        if n == 0:
            p.step("R", "rare")


def two_phases(p):
    for _ in p.loop(1, 2):
        p.step("W")
    p.feed(events.LineBegan(2)), p.work("between")
    for _ in p.loop(3, 2):
        p.work("d")
        for _ in p.loop(4, 1):
            p.step("S")


def training_that_starts_late(p):
    for n in p.loop(1, 42):
        p.work("e")
        if n >= 39:
            p.step("S", by_the_cell=False), p.work("z")


def passes_that_grow(p):
    for batches in p.loop(1, [1, 1, 4]):
        for _ in p.loop(2, batches):
            p.step("S")


def a_retry_that_steps_twice_once(p):
    for attempts in p.loop(1, [1, 1, 1, 2, 1]):
        p.work("d")
        for _ in p.loop(2, attempts):
            p.step("S")
        p.work("z")


def training_and_validation_phases(p):
    for _ in p.loop(1, 2):
        for phase in p.loop(2, "tv"):
            for _ in p.loop(3, 2):
                p.work(phase)
                if phase == "t":
                    p.step("S")


def a_last_iteration_that_only_breaks(p):
    for _ in p.loop(1, 2):
        for n in p.loop(2, 3):
            if n < 2:
                p.step("S")
        p.work("eval")


def a_flush_after_the_batches(p):
    for _ in p.loop(1, 2):
        for n in p.loop(2, 5):
            p.work("f")
            if n % 2:
                p.step("S")
        p.step("S"), p.work("eval")


def generator_then_critic(p):
    for _ in p.loop(1, 3):
        p.step("G", "generator")
        for _ in p.loop(2, 3):
            p.step("C", "critic")


def policy_then_value(p):
    for _ in p.loop(1, 4):
        p.work("r")
        for each, line in (("P", 2), ("V", 3)):
            for _ in p.loop(line, 2):
                p.step(each, each)


def inference(p):
    for _ in p.loop(1, 2):
        for _ in p.loop(2, 2):
            p.work("d"), p.model("f")
        p.work("report")


def layers_by_index(p):
    for _ in p.loop(1, 2):
        for layer in p.loop(2, "abc"):
            p.model(layer, layer)


def generation(p):
    p.model("encode", "encoder")
    for _ in range(3):
        p.model("f", "decoder", site="loop"), p.work("s")


def marked(p):
    for _ in p.loop(1, 2):
        p.step("S"), p.step("S"), p.call(events.StepMarked())


def straight_line(p):
    p.model("f", site=1), p.model("f", site=2), p.step("A", "A"), p.step("B", "B")


TABLE = {
    over_optimizers: ("optimizer", ["fABz"] * 3),
    micro_batches: ("optimizer", ["dfffSz"] * 3),
    retries: ("optimizer", ["dfS", "dfffS", "dffS"]),
    epochs: ("optimizer", ["fSz"] * 4),
    accumulation_across_epochs: ("optimizer", ["ffS"] * 5),
    a_step_function: ("optimizer", ["fSz"] * 3),
    an_epoch_function: ("optimizer", ["fS"] * 4),
    twice_in_an_iteration: ("optimizer", ["fSgS"] * 2),
    critic_and_generator: ("optimizer", ["CCG"] * 3),
    a_rare_second_optimizer: ("optimizer", ["SR", "S", "S", "S"]),
    two_phases: ("optimizer", ["W", "W", "dS", "dS"]),
    training_that_starts_late: ("optimizer", ["e" * 40 + "Sz", "eSz", "eSz"]),
    passes_that_grow: ("optimizer", ["S"] * 6),
    a_retry_that_steps_twice_once: ("optimizer", ["dSz"] * 3 + ["dS", "Sz", "dSz"]),
    training_and_validation_phases: ("optimizer", ["tS"] * 4),
    a_last_iteration_that_only_breaks: ("optimizer", ["S"] * 4),
    a_flush_after_the_batches: ("optimizer", ["ffS", "ffS", "fS"] * 2),
    generator_then_critic: ("optimizer", ["GCCC"] * 3),
    policy_then_value: ("optimizer", ["rPPVV"] * 4),
    inference: ("loop", ["df"] * 4),
    layers_by_index: ("loop", ["abc"] * 2),
    generation: ("forward", ["f", "sf", "sf"]),
    marked: ("manual", ["SS"] * 2),
    straight_line: (None, []),
}


@pytest.mark.parametrize("run", TABLE, ids=lambda run: run.__name__)
def test_the_work_in_each_step(run):
    run(program := Program())
    assert program.shown() == TABLE[run]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"step_on": "loop", "loop_line": 1}, ("loop", ["shufflefSzfSzeval"] * 2)),
        ({"step_on": "loop"}, ("loop", ["fSz"] * 4)),
        ({"step_on": "forward"}, ("forward", ["f", "Szf", "Szeval", "shufflef", "Szf", "Szeval"])),
        ({"step_on": "cell"}, (None, [])),
    ],
)
def test_a_forced_signal(options, expected):
    epochs(program := Program(**options))
    assert program.shown() == expected


def test_an_optimizer_that_stepped_once_before_training_soon_stops_contending():
    program = Program()
    program.step("P", "preparation")
    for _ in program.loop(1, 3):
        program.step("S")
    assert program.shown() == ("optimizer", ["S"] * 3)
    assert program.finder.contenders() == [program.finder.leader()]


def test_an_optimizer_that_steps_before_each_long_epoch_does_not_make_that_the_step():
    program = Program()
    for _ in program.loop(1, 2):
        program.step("M", "meta")
        for _ in program.loop(2, 50):
            program.step("S")
    signal, steps = program.shown()
    assert (signal, set(steps[2:])) == ("optimizer", {"S"})


def test_loops_that_cannot_be_steps_soon_stop_reporting():
    program = Program()
    for _ in program.loop(1, 5):
        for _ in program.loop(2, 100):
            for _ in program.loop(3, 100):
                program.work("x")
    assert program.events < 60


def test_an_event_that_an_interrupt_cost_does_not_derail_later_steps():
    program = Program()
    for n in program.loop(1, 4):
        program.step("S")
        if n == 1:
            program.feed(events.LoopEntered(2))  # It is never said to be left.
    assert program.shown() == ("optimizer", ["S"] * 4)


@dataclass
class Part:
    """A piece of an iteration: plain work or a model call, or a loop or function around parts."""

    kind: str
    parts: tuple = ()
    times: int = 1


_PLAIN = st.sampled_from([Part("work"), Part("model")])
_FILLER = st.lists(
    st.recursive(
        _PLAIN,
        lambda inner: st.builds(
            Part, st.just("loop"), st.lists(inner, min_size=1, max_size=2), st.integers(0, 20)
        ),
        max_leaves=3,
    ),
    max_size=2,
)


@st.composite
def _around_a_step(draw, optimizer):
    """The step, inside up to two loops in each pass of which it happens once."""
    part = Part(draw(st.sampled_from(["step", "step in a function"])), (optimizer,))
    for _ in range(draw(st.integers(0, 2))):
        times = draw(st.integers(1, 4))
        once = Part("in one iteration", (part,), draw(st.integers(0, times - 1)))
        part = Part("loop", (*draw(_FILLER), once, *draw(_FILLER)), times)
    return part


@st.composite
def _iterations(draw):
    parts = draw(_FILLER)
    for optimizer in range(draw(st.integers(1, 3))):
        parts += [draw(_around_a_step(optimizer)), *draw(_FILLER)]
    return parts


def perform(program, parts, tag, place=(), iteration=0):
    for index, part in enumerate(parts):
        if part.kind == "loop":
            for each in program.loop(hash((*place, index)), part.times):
                perform(program, part.parts, tag, (*place, index), each)
        elif part.kind == "in one iteration":
            if iteration == part.times:
                perform(program, part.parts, tag, (*place, index))
        elif part.kind.startswith("step"):
            program.step(tag, part.parts[0], by_the_cell=part.kind == "step")
        else:
            getattr(program, part.kind)(tag)


@settings(max_examples=300)
@given(_FILLER, _iterations(), _FILLER, st.integers(0, 3), st.integers(2, 6))
def test_a_step_holds_all_the_work_of_its_iteration_exactly_once(
    before, iteration, between, epoch_count, batches
):
    program, tags = Program(), iter("0123456789ABCDEFGHIJ")
    perform(program, before, "-", (-1,))
    used = []
    for _ in program.loop(1, epoch_count) if epoch_count else [0]:
        for _ in program.loop(2, batches):
            used.append(next(tags))
            perform(program, iteration, used[-1])
        perform(program, between, "-", (-2,))
    expected = [tag * program.work_done.count(tag) for tag in used]
    assert program.shown() == ("optimizer", expected)


@given(_FILLER, st.integers(2, 9))
def test_the_steps_of_any_nest_follow_one_another(parts, times):
    program = Program()
    for _ in program.loop(1, times):
        perform(program, parts, "x")
    for candidate in {each.candidate for each in program.steps}:
        edges = [
            edge.order
            for each in program.steps
            if each.candidate is candidate
            for edge in (each.begin, each.end)
        ]
        assert edges == sorted(edges)
    assert program.finder.leader().count >= 1
