"""Traces that this machine's torch writes."""

import inspect
import subprocess
import sys

import pytest
import torch
from support import finding, ids
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import profmagic

JOB = """
import sys, time, torch, profmagic
rank, folder, delay = int(sys.argv[1]), sys.argv[2], float(sys.argv[3])
torch.set_num_threads(1)
torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
with profmagic.profile(dir=f"{folder}/runs"):
    for _ in range(8):
        time.sleep(0.05 + delay * rank)
        model(torch.ones(8, 64)).sum().backward()
        opt.step()
"""


def record(path, work, **export):
    with torch.profiler.profile(record_shapes=True, profile_memory=True) as theirs:
        work()
    theirs.export_chrome_trace(str(path), **export)
    return theirs, profmagic.load(path)


def train():
    model = nn.Sequential(nn.Conv1d(4, 8, 3), nn.TransformerEncoderLayer(6, 2, 8, batch_first=True))
    opt = torch.optim.Adam(model.parameters())
    for rows in (2, 3):
        with torch.autocast("cpu", enabled=rows == 3), torch.profiler.record_function("forward"):
            loss = model(torch.ones(rows, 4, 8)).float().mean()
        loss.backward()
        opt.step()


@pytest.mark.parametrize("by_shape", [False, True])
def test_calls_and_times_agree_with_key_averages(tmp_path, by_shape):
    theirs, ours = record(tmp_path / "t.json", train)
    expected = {}
    for each in theirs.key_averages(group_by_input_shape=by_shape):
        if each.key not in ("[memory]", "forward") and not each.key.startswith("Optimizer."):
            key = (each.key, str(each.input_shapes)) if by_shape else each.key
            expected[key] = [each.count, each.self_cpu_time_total, each.cpu_time_total]
    table = ours.operators(by_shape).fillna({"shapes": "[]"})
    sums = table.groupby(["name", "shapes"] if by_shape else "name")[
        ["calls", "self_us", "total_us"]
    ].sum()
    found = dict(zip(sums.index, sums.to_numpy().tolist(), strict=True))
    if by_shape:  # Torch gives no shapes for lists of tensors, and the file does.
        found = {
            key: value for key, value in found.items() if key in expected and "[[[" not in key[1]
        }
        assert len(found) > 0.9 * len(expected)
    else:
        assert found.keys() == expected.keys()
    for key, values in found.items():
        assert values == pytest.approx(expected[key], abs=0.01), key


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (nn.Linear(5, 7), (2, 3, 5)),
        (nn.Conv1d(4, 6, 3, dilation=2), (2, 4, 11)),
        (nn.Conv2d(4, 6, (3, 2), stride=2, padding=1), (2, 4, 9, 8)),
        (nn.ConvTranspose2d(4, 6, 3, stride=2, output_padding=1), (2, 4, 5, 5)),
        (lambda x: x @ x.mT, (3, 4, 5)),
    ],
)
def test_flops_agree_with_the_flop_counter(tmp_path, module, shape):
    def work():
        module(torch.ones(shape, requires_grad=True)).sum().backward()

    with FlopCounterMode(display=False) as counter:
        work()
    assert (
        record(tmp_path / "t.json", work)[1].operators(True).flops.sum()
        == counter.get_total_flops()
    )


def test_a_quote_in_a_label_is_read(tmp_path):
    names = ['say "hi"', '{"a": "b", "c": 1}', 'ends "', '"}, {"']

    def work():
        for name in names:
            with torch.profiler.record_function(name):
                torch.ones(1)

    events = record(tmp_path / "t.json", work)[1].events()
    as_torch_2_16_writes_them = [name.replace('"', "'") for name in names]
    assert events.query("kind == 'label'").name.tolist() in (names, as_torch_2_16_writes_them)
    assert (events.name == "aten::ones").sum() == len(names)


def test_the_python_exporter(tmp_path):
    if (
        "use_python_export"
        not in inspect.signature(torch.profiler.profile.export_chrome_trace).parameters
    ):
        pytest.skip("this torch has no Python exporter")
    theirs, native = record(tmp_path / "a.json", train)
    theirs.export_chrome_trace(str(tmp_path / "b.json"), use_python_export=True)
    python = profmagic.load(tmp_path / "b.json")
    for key in ("operator_count", "peak_memory_bytes"):
        assert python.summary()[key] == native.summary()[key]
    calls = [each.operators().set_index("name").calls.to_dict() for each in (python, native)]
    assert calls[0] == calls[1]


@pytest.mark.parametrize("delay", [0, 0.15])
def test_a_gloo_job_yields_a_folder_of_ranks(tmp_path, delay, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    jobs = [
        subprocess.Popen([sys.executable, "-c", JOB, str(rank), tmp_path, str(delay)])
        for rank in (0, 1)
    ]
    assert [job.wait(timeout=200) for job in jobs] == [0, 0]
    rows = profmagic.ranks(tmp_path / "runs")
    assert (rows["rank"].tolist(), rows.steps.tolist()) == ([0, 1], [5, 5])
    summary = profmagic.load(tmp_path / "runs").summary()
    assert summary["rank"] == 0
    if delay:
        assert "wait for rank 1" in finding(summary, "straggler")
        assert rows.communication_us[0] > 1e5
        waiting = profmagic.load(tmp_path / "runs")
        assert waiting.what_if(communication=0) < waiting.what_if() - 1e5
        assert waiting.what_if(host=0) > 1e5
    else:
        assert "straggler" not in ids(summary)
