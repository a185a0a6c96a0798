"""Checks that hold for a profile of any framework."""

import json

import pytest

PARTS = ["compute_us", "communication_us", "copy_us", "data_us", "host_wait_us", "other_us"]


def close(value, within=0.01):
    return pytest.approx(value, abs=within, rel=0)


def ranking(rows, within=None):
    """The first three; with a tolerance, as the expected side of a comparison."""
    return [
        (row["name"], row["calls"], close(row["total_us"], within) if within else row["total_us"])
        for row in rows[:3]
    ]


def check_views(profile, folder):
    summary, steps = profile.summary(), profile.steps()
    assert profile.path.name in repr(profile)
    assert "PyTorch" not in json.dumps(summary["findings"])
    assert profile.path.name in profile._repr_html_()
    assert steps[PARTS].sum(axis=1).tolist() == close(steps.duration_us.tolist())
    assert profile.kernels(by_shape=True).calls.sum() == summary["kernel_count"]
    assert profile.operators(by_shape=True).calls.sum() == summary["operator_count"]
    for suffix in ("json", "csv"):
        assert profile.export(folder / f"exported.{suffix}").stat().st_size
