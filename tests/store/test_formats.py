"""Every released run format opens whole. The fixtures are our own, and are never recorded anew."""

import pytest
from support import ROOT, numbers

import profmagic


def test_format_1():
    run = profmagic.load(ROOT / "tests" / "fixtures" / "run-format-1")
    summary = run.summary()
    assert (summary["status"], summary["step_signal"]) == ("complete", "optimizer")
    assert (numbers(summary), summary["findings"]) == ([4, 5, 10, 11], [])
    assert run.steps().duration_us.tolist() == [1180.932, 490.446, 954.442, 614.903]
    assert summary["unrecorded_step_time_us"] == 396.906
    assert (summary["operator_count"], len(run.events()), len(run.memory())) == (448, 500, 112)
    assert summary["peak_memory_bytes"] == {"cpu": 10256}
    assert set(run.memory().parameters_bytes) == {4 * (7 * 6 + 6 + 6 + 1)}
    assert (run.events().name == "前向").sum() == 4
    assert "[[6], [100, 7], [7, 6], [], []]" in set(run.operators(by_shape=True).shapes)
    assert run.lines().source[3] == "loss.backward()"
    assert run.lines().total_us.tolist() == pytest.approx(
        [22.026, 149.82, 1344.428, 983.958, 549.84]
    )
    assert run.modules().module.tolist() == ["model", "model.0", "model.1", "model.2"]
    assert run.modules().backward_us.tolist() == pytest.approx([441.29, 105.467, 37.886, 297.937])
    assert summary["cell"] is None
    assert [len(table()) for table in (run.account, run.history, run.source)] == [0, 0, 0]


def test_format_2():
    run = profmagic.load(ROOT / "tests" / "fixtures" / "run-format-2")
    summary = run.summary()
    assert (summary["status"], numbers(summary), len(run.events())) == ("complete", [2, 3], 256)
    assert run.steps().duration_us.tolist() == [5661.545, 16303.175]
    assert summary["cell"] == pytest.approx(
        {
            "wall_us": 1298230.598,
            "steps": 12,
            "mean_step_us": 8977.992,
            "samples": 48,
            "samples_per_s": 445.534,
        }
    )
    assert run.account().total_us.tolist() == pytest.approx(
        [4889.656, 136311.583, 300650, 316951.652, 0, 539427.707]
    )
    assert run.history().query("recorded").duration_us.tolist() == [5025.128, 15710.932]
    assert run.source().calls.tolist() == [1, 3, 2, 2, 14, 12, 12, 2]
    assert run.source().self_us[7] == 600601.911
    (found,) = summary["findings"]
    assert (found["id"], found["line"]) == ("time-outside-steps", 4)
    assert list(found["where"].values()) == ["<cell 3>", "test", 8, "time.sleep(0.3)"]
