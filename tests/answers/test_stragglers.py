"""A late rank, where the recorded steps are not like the rest. The ranks are acted out."""

import json

import pytest
from ledgers import Cell
from support import ids
from traces import span

import profmagic
from profmagic._trace.facts import MANIFEST

STEPS, WORK_MS, EXCHANGE_MS = 200, 30, 1
SOURCE = "set_up()\nfor x in data:\n    log()\n    save()\n    learn(x)\n    loss.backward()"
LOGGING, SAVING = 3, 4  # Their lines.


def job(folder, logging_ms, saving_ms=lambda rank, step: 0, ranks=2, set_up_ms=0):
    """Each function gives its line's time, for a rank and a step."""
    for rank in range(ranks):
        cell = Cell(SOURCE)
        cell.run(1, set_up_ms, "idle")
        for step in cell.loop(2, STEPS):
            delays_ms = [logging_ms(each, step) + saving_ms(each, step) for each in range(ranks)]
            waiting_ms = max(delays_ms) - delays_ms[rank] + EXCHANGE_MS
            cell.run(LOGGING, logging_ms(rank, step), "idle")
            cell.run(SAVING, saving_ms(rank, step), "idle")
            cell.run(5, WORK_MS)
            if step in cell.recorded:
                times_us = 1001 + cell.now_ns / 1000, waiting_ms * 1000 - 2
                cell.events.append(span("user_annotation", "gloo:all_reduce", *times_us))
            cell.run(6, waiting_ms, "idle")
            cell.step()
        cell.profile(folder / f"rank{rank}")
        file = folder / f"rank{rank}" / MANIFEST
        file.write_text(
            json.dumps(json.loads(file.read_text()) | {"rank": rank, "world_size": ranks})
        )
    return profmagic.load(folder)


def late(rank, at_first_ms, later_ms):
    return lambda its_rank, step: (its_rank == rank) * (at_first_ms if step < 8 else later_ms)


def straggler(profile):
    found = next(each for each in profile.findings if each.id == "straggler")
    return found, found.cell_saving_us / 1000


@pytest.mark.parametrize(
    ("at_first_ms", "later_ms"), [(50, 50), (0, 50), (10, 60), (100, 10), (200, 0), (50, 45)]
)
def test_the_saving_is_that_of_all_steps(tmp_path, at_first_ms, later_ms):
    found, saving_ms = straggler(job(tmp_path, late(1, at_first_ms, later_ms)))
    assert (found.title, found.severity) == ("The other ranks wait for rank 1", "warning")
    assert found.where["line"] == LOGGING
    assert saving_ms == pytest.approx(8 * at_first_ms + (STEPS - 8) * later_ms, rel=0.15)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_small_delay_in_the_recorded_steps_does_not_hide_a_large_one(tmp_path, rank):
    found, saving_ms = straggler(job(tmp_path, late(rank, 5, 0), late(1, 0, 50)))
    assert (found.title, found.where["line"]) == ("The other ranks wait for rank 1", SAVING)
    assert saving_ms == pytest.approx((STEPS - 8) * 50, rel=0.05)


def test_a_delay_that_passes_is_no_warning(tmp_path):
    profile = job(tmp_path, late(1, 20, 0))
    found, saving_ms = straggler(profile)
    assert found.severity == "info" and "little in the rest" in found.title
    assert saving_ms == pytest.approx(7 * 20, rel=0.15)
    assert "exposed-communication" not in ids(profile.summary())


def test_a_long_set_up_does_not_make_a_growing_delay_little(tmp_path):
    found, _ = straggler(job(tmp_path, late(1, 10, 60), set_up_ms=120_000))
    assert (found.title, found.severity) == ("The other ranks wait for rank 1", "warning")


@pytest.mark.parametrize("at_first", [0, 0.2])
def test_a_second_late_rank_limits_the_saving(tmp_path, at_first):
    def logging_ms(rank, step):
        return (0, 100, 90)[rank] * (at_first if step < 8 else 1)

    found, saving_ms = straggler(job(tmp_path, logging_ms, ranks=3))
    assert found.title.endswith("rank 1") and "rank 2 would set the pace" in found.evidence
    assert saving_ms == pytest.approx((STEPS - 8) * 10, rel=0.15)


def test_ranks_that_keep_pace_have_no_straggler(tmp_path):
    profile = job(tmp_path, lambda rank, step: 20)
    assert len(profmagic.ranks(tmp_path)) == 2 and "straggler" not in ids(profile.summary())
