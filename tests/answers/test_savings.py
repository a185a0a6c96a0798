"""A finding's saving, against the same program acted out again with the fix."""

import pytest
from ledgers import MS, Cell
from machine import A100, Machine, lasting_step_us
from msgspec import structs
from support import finding
from traces import span, write

import profmagic
from profmagic._trace.ledger import Loader

STEPS, QUEUE = 120, 4


def saving_ms(profile, id):
    return next((each.cell_saving_us / 1000 for each in profile.findings if each.id == id), None)


def with_workers(batch_ms, python_ms=0, saving_ms=0, start_ms=0, epoch=STEPS, work_ms=lambda n: 10):
    """The workers make a batch in `batch_ms`, as long as their queue has room."""
    cell = Cell("for x in loader:\n    learn(x)\n    measure(x)\n    if due: save()")
    taken_ns, ready_ns, waits_ns = [], 0, []
    for n in cell.loop(1, STEPS):
        if n % epoch == 0:
            ready_ns = cell.now_ns + start_ms * MS
        ready_ns = max(ready_ns, taken_ns[n - QUEUE] if n >= QUEUE else 0) + batch_ms * MS
        waits_ns.append(max(ready_ns - cell.now_ns, 0))
        cell.fetch(1, waits_ns[-1] / MS)
        taken_ns.append(cell.now_ns)
        cell.run(2, work_ms(n))
        cell.run(3, python_ms, "python")
        if saving_ms and n % 20 == 9:
            cell.run(4, saving_ms, "idle")
        cell.step(by_a_statement=False)
    firsts_ns = waits_ns[::epoch]
    cell.loaders = [
        Loader(0, 2, False, QUEUE, len(firsts_ns), STEPS, *map(sum, (waits_ns, firsts_ns)))
    ]
    return cell


@pytest.mark.parametrize(
    ("id", "usual", "cause"),
    [
        ("python-bound", {"batch_ms": 5}, {"python_ms": 30}),
        ("python-bound", {"batch_ms": 100}, {"python_ms": 30}),
        ("python-bound", {"batch_ms": 1, "start_ms": 600, "epoch": 20}, {"python_ms": 30}),
        ("stalls", {"batch_ms": 5}, {"saving_ms": 900}),
        ("stalls", {"batch_ms": 100}, {"saving_ms": 900}),
        ("stalls", {"batch_ms": 100}, {"saving_ms": 300}),
        ("input-bound", {"batch_ms": 0}, {"batch_ms": 100}),
        ("input-bound", {"batch_ms": 1, "start_ms": 600}, {"epoch": 20}),
    ],
)
def test_what_passes_while_workers_set_the_pace_is_not_saved(tmp_path, id, usual, cause):
    before, after = with_workers(**usual | cause), with_workers(**usual)
    gain_ms, error_ms = (before.now_ns - after.now_ns) / MS, 0.03 * before.now_ns / MS
    assert saving_ms(before.profile(tmp_path), id) == pytest.approx(gain_ms, abs=error_ms)


def test_a_fix_that_pays_only_after_the_loaders_says_so(tmp_path):
    summary = with_workers(100, python_ms=30).profile(tmp_path).summary()
    assert [(each["id"], each["severity"]) for each in summary["findings"]] == [
        ("input-bound", "warning"),
        ("python-bound", "info"),
    ]
    text = finding(summary, "python-bound")
    assert "would save nothing, because the step would still wait for its data" in text
    assert "this would save about 3.6" in text


@pytest.mark.parametrize(("batch_ms", "is_found"), [(5, True), (100, False)])
def test_work_that_grows_slows_nothing_while_workers_set_the_pace(tmp_path, batch_ms, is_found):
    profile = with_workers(batch_ms, work_ms=lambda n: 10 + n / 2).profile(tmp_path)
    assert (saving_ms(profile, "slowing-down") is not None) == is_found


@pytest.mark.parametrize("saving", [0, 700])
def test_a_host_that_only_loses_its_head_start_stalls_nothing(tmp_path, saving):
    """The device takes 50 ms a step and the host 5, which waits for it in every tenth."""
    cell = Cell("load()\nfor n in range(100):\n    learn()\n    if due: save(loss.item())")
    cell.kernel_ms = 4
    cell.run(1, 4000, "idle")
    for n in cell.loop(2, 100):
        cell.run(3, 5)
        if n % 10 == 9:
            cell.run(4, 450 + saving, "idle")
        cell.step(by_a_statement=False)
    log = cell.ledger().steps
    rows = [
        structs.replace(row, device_ns=(50 + saving * (row.number % 10 == 9)) * MS)
        for row in log.rows
    ]
    profile = cell.profile(tmp_path, steps=structs.replace(log, rows=rows))
    expected = pytest.approx(10 * saving, rel=0.02) if saving else None
    assert saving_ms(profile, "stalls") == expected


def exchanging(waiting_us, host_us):
    def step(machine):
        machine.product(10_000)
        machine.all_reduce(2000 + waiting_us)
        machine.product(1000, after=9)
        machine.host(host_us)
        machine.read()

    return step


@pytest.mark.parametrize("host_us", [0, 25_000])
def test_a_late_ranks_saving_is_what_the_others_would_gain(tmp_path, host_us):
    """With much to do on their host, they gain less than they wait."""
    waiting, late = exchanging(30_000, host_us), exchanging(0, 43_000)
    for rank, step in enumerate((waiting, late)):
        write(
            tmp_path / f"rank{rank}.pt.trace.json",
            Machine().run(step).events,
            deviceProperties=[A100],
            distributedInfo={"rank": rank, "world_size": 2},
        )
    found = next(each for each in profmagic.load(tmp_path).findings if each.id == "straggler")
    gain_us = lasting_step_us(waiting) - lasting_step_us(exchanging(0, host_us))
    assert found.saving_us == pytest.approx(gain_us, rel=0.05)


def test_a_line_that_waits_for_the_steps_work_saves_only_its_own(tmp_path):
    """Saving takes 30 ms in each step, after it has waited 40 ms for the device."""
    cell = Cell("for n in range(100):\n    learn()\n    torch.save(model, path)")
    cell.kernel_ms = 45
    for n in cell.loop(1, 100):
        cell.run(2, 5)
        if n in cell.recorded:
            at_us = 1000 + cell.now_ns / 1000
            cell.events.append(span("cuda_runtime", "cudaStreamSynchronize", at_us + 20, 40_000))
        cell.run(3, 40 + 30, "idle")
        cell.step(by_a_statement=False)
    assert saving_ms(cell.profile(tmp_path), "stalls") == pytest.approx(3000, rel=0.03)
