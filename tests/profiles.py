"""Checks that hold for a profile of any framework."""

import base64
import gzip
import json
import re
from html import escape

import numpy as np
import pandas as pd
import pytest

import profmagic
from profmagic._trace import wording

PARTS = ["compute_us", "communication_us", "copy_us", "data_us", "host_wait_us", "other_us"]


def close(value, within=0.01):
    return pytest.approx(value, abs=within, rel=0)


def ranking(rows, within=None):
    """The first three; with a tolerance, as the expected side of a comparison."""
    return [
        (row["name"], row["calls"], close(row["total_us"], within) if within else row["total_us"])
        for row in rows[:3]
    ]


def viewer_content(html):
    """What the viewer in that page is given, without the bytes of its columns."""
    return json.loads(_payload(html)[0])


def viewer_columns(html):
    """The same, with its columns as arrays."""
    header, planes = _payload(html)

    def column(entry):
        if "$at" not in entry:
            return entry
        length, width = entry["length"], entry["width"]
        words = np.zeros((length, 8), np.uint8)
        packed = np.frombuffer(planes, np.uint8, length * width, entry["$at"])
        words[:, :width] = packed.reshape(width, length).T
        values = words.view("<f8" if entry["base"] is None else "<i8").ravel()
        return values + (entry["base"] or 0)

    return json.loads(header, object_hook=column)


def _payload(html):
    (payload,) = re.findall(r'upgrade\("profmagic-\w+", "([^"]+)"[,)]', html)
    body = gzip.decompress(base64.b64decode(payload))
    end = 4 + int.from_bytes(body[:4], "little")
    return body[4:end], body[end:]


def check_views(profile, folder):
    """Every view and export agrees with the summary, which the caller has checked."""
    summary, steps, events = profile.summary(), profile.steps(), profile.events()
    assert "PyTorch" not in json.dumps(summary["findings"])
    assert steps[PARTS].sum(axis=1).tolist() == close(steps.duration_us.tolist())

    text, html = repr(profile), profile._repr_html_()
    operators, kernels = profile.operators(), profile.kernels(by_shape=True)
    table, by = (kernels, "total_us") if len(kernels) else (operators, "self_us")
    top = table.loc[table[by].idxmax()]
    cells = [
        wording.clipped(top.get("short_name", top["name"]), 40),
        f"{top.calls:,}",
        wording.duration(top[by]),
    ]
    assert re.search("^" + " .*".join(map(re.escape, cells)), text, re.M)
    assert re.search(".*?".join(f">{re.escape(escape(each))}</td>" for each in cells), html)
    content = viewer_content(html)
    assert content["sliceCount"] == content["block"]["durationNs"]["length"] == len(events)
    assert {*operators.name, *kernels.name} <= set(content["strings"])
    assert [each["evidence"] for each in content["findings"]] == [
        each["evidence"] for each in summary["findings"]
    ]

    rows = pd.read_csv(profile.export(folder / "exported.csv"))
    for kind in ("operator", "kernel"):
        own, shown = rows[rows.kind == kind], getattr(profile, f"{kind}s")(by_shape=True)
        assert own.calls.sum() == shown.calls.sum() == summary[f"{kind}_count"]
        assert (own.name.tolist(), own.total_us.tolist()) == (
            shown.name.tolist(),
            close(shown.total_us.tolist()),
        )

    exported = profmagic.load(profile.export(folder / "exported.json"))
    assert _work(exported.events()) == _work(events)
    assert exported.summary()["peak_memory_bytes"] == summary["peak_memory_bytes"]


def _work(events):
    rows = events[events.kind.isin(["operator", "kernel", "copy"])]
    starts_us = (rows.start_us - rows.start_us.min()).round(3)
    return sorted(zip(rows.kind, rows.name, starts_us, rows.duration_us, strict=True))
