"""A finding's saving, against the same program acted out again with the fix."""

import re

import pytest
from gpu_loop import GpuLoop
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


def with_workers(batch_ms, python_ms=0, saving_ms=0, start_ms=0, epoch=STEPS, **more):
    """Two workers take turns, and so deliver a batch in `batch_ms` while their queue has room."""
    cell = Cell("for x in loader:\n    learn(x)\n    measure(x)\n    if due: save()")
    waits_ns = []
    for n in cell.loop(1, STEPS):
        if n % epoch == 0:
            asked_ns, free_ns = [cell.now_ns] * QUEUE, [cell.now_ns + start_ms * MS] * 2
        free_ns[n % 2] = max(free_ns[n % 2], asked_ns.pop(0)) + 2 * batch_ms * MS
        free_ns[n % 2] += more.get("pause_ms", 0) * MS * (n % 60 == 50)
        waits_ns.append(max(free_ns[n % 2] - cell.now_ns, 0) + more.get("handover_ms", 0) * MS)
        cell.fetch(1, waits_ns[-1] / MS)
        asked_ns.append(cell.now_ns)
        cell.run(2, 10 + n * more.get("growth_ms", 0))
        cell.run(3, python_ms, "python")
        if saving_ms and n % 20 == more.get("saving_at", 9):
            cell.run(4, saving_ms, "idle")
        cell.step(by_a_statement=False)
    firsts_ns = waits_ns[::epoch]
    making_ns = round((2 * batch_ms + more.get("pause_ms", 0) / 60) * MS)
    counts = len(firsts_ns), STEPS, sum(waits_ns), sum(firsts_ns)
    cell.loaders = [Loader(0, 2, False, QUEUE, *counts, more.get("making_ns", making_ns))]
    return cell


@pytest.mark.parametrize(
    ("id", "usual", "cause"),
    [
        ("python-bound", {"batch_ms": 5}, {"python_ms": 30}),
        ("python-bound", {"batch_ms": 100}, {"python_ms": 30}),
        ("python-bound", {"batch_ms": 1, "start_ms": 600, "epoch": 20}, {"python_ms": 30}),
        ("python-bound", {"batch_ms": 30}, {"python_ms": 40}),
        ("python-bound", {"batch_ms": 1, "handover_ms": 8}, {"python_ms": 30}),
        ("python-bound", {"batch_ms": 48, "epoch": 8}, {"python_ms": 50}),
        ("python-bound", {"batch_ms": 100, "making_ns": None}, {"python_ms": 30}),
        ("python-bound", {"batch_ms": 1, "pause_ms": 3000}, {"python_ms": 30}),
        ("slowing-down", {"batch_ms": 5}, {"growth_ms": 0.5}),
        ("slowing-down", {"batch_ms": 100}, {"growth_ms": 0.5}),
        ("stalls", {"batch_ms": 100, "epoch": 20, "saving_at": 19}, {"saving_ms": 900}),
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


def test_a_saving_in_each_step_goes_by_the_same_steps_as_the_step_time(tmp_path):
    cell = Cell("for n in range(14):\n    learn()\n    measure()")
    for n in cell.loop(1, 14):
        cell.run(2, 10)
        cell.run(3, 170 if n in cell.recorded else 90, "python")
        cell.step(by_a_statement=False)
    summary = cell.profile(tmp_path).summary()
    assert summary["cell"]["mean_step_us"] == pytest.approx(100_000)
    assert summary["findings"][0]["saving_us"] == pytest.approx(90_000, rel=0.02)


def test_a_fix_that_pays_only_after_the_loaders_says_so(tmp_path):
    summary = with_workers(100, python_ms=30).profile(tmp_path).summary()
    assert [(each["id"], each["severity"]) for each in summary["findings"]] == [
        ("input-bound", "warning"),
        ("python-bound", "info"),
    ]
    text = finding(summary, "python-bound")
    assert re.search(
        r"save only about \d\d\.\d ms, because the step would still wait for its", text
    )
    assert "this would save about 3.6" in text


def test_a_saving_is_a_best_case_where_the_pace_of_workers_is_unknown(tmp_path):
    summary = with_workers(30, python_ms=40, making_ns=None).profile(tmp_path).summary()
    assert "If nothing else then held the step up" in finding(summary, "python-bound")


def test_the_workers_of_another_loader_hide_nothing(tmp_path):
    cell = with_workers(100, python_ms=30)
    of_the_steps = structs.replace(cell.loaders[0], workers=0, prefetched=0, making_ns=None)
    cell.loaders = [of_the_steps, structs.replace(cell.loaders[0], batches=4)]
    assert saving_ms(cell.profile(tmp_path), "python-bound") == pytest.approx(3600, rel=0.02)


def as_one_loader_a_pass(loader):
    names = ("passes", "batches", "wait_ns", "first_wait_ns")
    parts = {name: getattr(loader, name) // loader.passes for name in names}
    return [structs.replace(loader, **parts)] * loader.passes


@pytest.mark.parametrize(
    "split",
    [as_one_loader_a_pass, lambda slow: [structs.replace(slow, making_ns=1, wait_ns=0), slow]],
    ids=["a new one in each epoch", "zipped with a quick one"],
)
def test_of_several_loaders_the_slow_workers_count(tmp_path, split):
    cell = with_workers(100, python_ms=30, epoch=20)
    alone = cell.profile(tmp_path / "alone")
    cell.loaders = split(cell.loaders[0])
    for id in ("python-bound", "input-bound"):
        expected_ms = pytest.approx(saving_ms(alone, id), abs=250)
        assert saving_ms(cell.profile(tmp_path / id), id) == expected_ms


def test_workers_that_were_not_waited_for_cannot_have_been_that_slow(tmp_path):
    cell = with_workers(1, python_ms=30, making_ns=400 * MS)
    assert cell.profile(tmp_path)._report.digest.cell.workers.least_ns < 1.05 * cell.now_ns


def test_a_short_run_on_prefetched_batches_has_the_pace_of_its_workers(tmp_path):
    cell = Cell("for x in loader:\n    learn(x)")
    for n in cell.loop(1, 8):
        cell.fetch(1, 400 * (n % 2 == 0))
        cell.run(2, 20)
        cell.step()
    cell.loaders = [Loader(0, 2, False, QUEUE, 1, 8, 1600 * MS, 400 * MS, 400 * MS)]
    assert cell.profile(tmp_path).summary()["cell"]["mean_step_us"] == pytest.approx(200_000)


def test_slow_first_batches_are_not_taken_for_workers_that_start(tmp_path):
    summary = with_workers(100, start_ms=20, epoch=3).profile(tmp_path).summary()
    assert "cannot keep up" in finding(summary, "input-bound")


@pytest.mark.parametrize(
    ("row", "before", "after"),
    [
        ("No loader", {"batch_ms": 100, "saving_ms": 900}, {"batch_ms": 0}),
        ("No time between operators", {"batch_ms": 30, "python_ms": 40}, {"python_ms": 0}),
        ("No time between operators", {"batch_ms": 1, "python_ms": 40}, {"python_ms": 0}),
    ],
)
def test_the_panel_knows_the_pace_of_workers(tmp_path, row, before, after):
    text = repr(with_workers(**before).profile(tmp_path))
    really_ms = with_workers(**before | after).now_ns / MS / STEPS
    assert float(re.search(rf"  {row}  +([\d.]+) ms", text)[1]) == pytest.approx(
        really_ms, rel=0.07
    )


@pytest.mark.parametrize("reads_every", [1, 10, 120])
@pytest.mark.parametrize(
    "loop",
    [
        {"device_ms": 4, "batch_ms": 30, "saving_ms": 900},
        {"device_ms": 40, "batch_ms": 30, "saving_ms": 900},
        {"device_ms": 40, "batch_ms": 100, "saving_ms": 900},
        {"device_ms": 40, "batch_ms": 100, "saving_ms": 900, "host_ms": 50, "unevenness": 0.4},
        {"device_ms": 80, "batch_ms": 100, "saving_ms": 900, "python_ms": 50},
        {"device_ms": 80, "batch_ms": 100, "workers": 0},
        {"device_ms": 80, "batch_ms": 100, "workers": 0, "python_ms": 50},
    ],
    ids=str,
)
def test_savings_beside_both_a_gpu_and_a_loader(tmp_path, loop, reads_every):
    """A cause goes unmentioned only if little is to be gained."""
    loop = loop | {"reads_every": reads_every}
    before = GpuLoop(**loop)
    profile = before.profile(tmp_path)
    causes = {"input-bound": "batch_ms", "python-bound": "python_ms", "stalls": "saving_ms"}
    for id, cause in causes.items():
        gain_ms = before.total_ms - GpuLoop(**loop | {cause: 0}).total_ms
        if (said_ms := saving_ms(profile, id)) is None:
            assert gain_ms < 0.1 * before.total_ms, id
        else:
            assert said_ms == pytest.approx(gain_ms, abs=0.04 * before.total_ms), id


@pytest.mark.parametrize("reads_every", [1, 10])
def test_a_quicker_gpu_does_not_shorten_the_stalls(tmp_path, reads_every):
    loop = {"device_ms": 40, "batch_ms": 100, "saving_ms": 900, "reads_every": reads_every}
    text = repr(GpuLoop(**loop).profile(tmp_path))
    for row, change in [
        ("No loader", {"batch_ms": 0}),
        ("No loader and products twice as fast", {"batch_ms": 0, "device_ms": 20}),
    ]:
        said_ms = float(re.search(rf"  {row}  +([\d.]+) ms", text)[1])
        assert said_ms == pytest.approx(GpuLoop(**loop | change).step_ms, rel=0.06)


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
