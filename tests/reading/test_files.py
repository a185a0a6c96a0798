"""Files as people really have them."""

import gzip
import io
import json
import pickle
import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest
import zstandard
from support import cli, finding, ids
from traces import document, figures, gpu_events, launched, operator, span, write

import profmagic
from profmagic import ProfileError
from profmagic._readers import kineto
from profmagic._readers.unpack import BLOCK_BYTES, Source
from profmagic._trace.model import Steps

TEXT = json.dumps(document(gpu_events()), indent=2)
DATA = TEXT.encode()


@pytest.fixture
def load(tmp_path):
    def load_bytes(data, name="trace.bin"):
        (tmp_path / name).write_bytes(
            data if isinstance(data, bytes) else json.dumps(data).encode()
        )
        return profmagic.load(tmp_path / name)

    return load_bytes


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return packed.getvalue()


def as_pairs(events):
    edges = []
    for event in events:
        if event["ph"] == "X":
            edges.append({key: event[key] for key in event if key != "dur"} | {"ph": "B"})
            edges.append(
                {
                    "ph": "E",
                    "pid": event["pid"],
                    "tid": event["tid"],
                    "ts": event["ts"] + event["dur"],
                }
            )
        else:
            edges.append(event)
    return sorted(edges, key=lambda edge: (edge["ts"], edge["ph"] != "E"))


def test_a_gpu_step_splits_into_its_parts(load):
    profile = load(DATA)
    step = profile.steps().iloc[1].to_dict()
    assert step == {
        "step": 5,
        "duration_us": 1000,
        "host_us": 1000,
        "compute_us": 600,
        "communication_us": 100,
        "copy_us": 0,
        "data_us": 100,
        "host_wait_us": 200,
        "other_us": 0,
        "compile_us": 0,
    }
    gemm = profile.kernels(by_shape=True).iloc[0]
    assert (gemm.short_name, gemm.operator, gemm.shapes) == (
        "gemm",
        "aten::mm",
        "[[8, 32], [32, 16]]",
    )
    assert gemm.flops == 3 * 2 * 8 * 32 * 16
    assert set(profile.events().query("name == 'MmBackward0'").forward) == {"aten::mm"}


def test_a_step_lasts_until_its_device_work_ends(load):
    events = [span("user_annotation", f"ProfilerStep#{n}", 100 + 10 * n, 10) for n in (0, 1)]
    events += launched("k", 1, 101, 105, 100) + launched("k", 2, 111, 205, 300)
    steps = load(document(events)).steps()
    assert (steps.duration_us.tolist(), steps.host_us.tolist()) == ([105, 300], [10, 10])


FORMS = {
    "gzip": gzip.compress(DATA),
    "gzip twice": gzip.compress(gzip.compress(DATA)),
    "gzip in parts": gzip.compress(DATA[:999]) + gzip.compress(DATA[999:]),
    "zstandard": zstandard.compress(DATA),
    "zip": zipped({"__MACOSX/._t": "x", "a/t.json.gz": gzip.compress(DATA), "a/notes.txt": "x"}),
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 without a bom": TEXT.encode("utf-16-be"),
    "utf-32 without a bom": TEXT.encode("utf-32-le"),
    "crlf": DATA.replace(b"\n", b"\r\n"),
    "one line": json.dumps(json.loads(TEXT), separators=(",", ":")).encode(),
    "sorted keys": json.dumps(json.loads(TEXT), sort_keys=True).encode(),
    "header last": json.dumps(dict(reversed(json.loads(TEXT).items()))).encode(),
    "bare array": json.dumps(gpu_events()).encode(),
    "begin and end pairs": json.dumps(as_pairs(gpu_events())).encode(),
    "times as text": json.dumps(
        [each | {"ts": f"{each['ts']}.000"} for each in gpu_events()]
    ).encode(),
    "unix times": json.dumps(
        [each | {"ts": each["ts"] + 17 * 10**14} for each in gpu_events()]
    ).encode(),
    "odd arguments": DATA.replace(b'"grid"', b'"bytes": "many", "Fwd thread id": [], "grid"'),
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_figures(load, data):
    profile = load(data)
    assert figures(profile) == figures(load(DATA))
    assert not {"trace-repaired", "trace-truncated"} & set(ids(profile.summary()))


def test_unix_times_keep_their_nanoseconds(load):
    text = '[{"ph":"X","cat":"cpu_op","name":"a","ts":1700000000000000.001,"dur":1},'
    text += '{"ph":"X","cat":"cpu_op","name":"b","ts":1700000000000000.402,"dur":0.5}]'
    assert load(text.encode()).events().start_us.tolist() == [0, 0.401]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"DataLoader)#_Iter", b'DataLoader)#"quoted", too'),
        (b"DataLoader)#_Iter", b"DataLoader)#C:\\Users\\x.py"),
        (b"DataLoader)#_Iter", b"DataLoader)#\xff\xfe\x01\n"),
        (b'"correlation": 2', b'"memory bandwidth (GB/s)": inf, "correlation": 2'),
        (b'"correlation": 2', b'"x": N/A, "y": -nan, "correlation": 2'),
        (b'"schemaVersion"', b'"note": "a "b" c", "schemaVersion"'),
    ],
)
def test_kinetos_invalid_json_is_repaired(load, old, new):
    profile = load(DATA.replace(old, new))
    assert "trace-repaired" in ids(profile.summary())
    assert figures(profile) == figures(load(DATA))
    assert "Test GPU" in repr(profile)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: zstandard.compress(data, 1)])
def test_a_cut_file_opens_as_far_as_it_goes(load, pack):
    whole = pack(json.dumps(document(gpu_events(steps=2000))).encode())
    summary = load(whole[: len(whole) // 2]).summary()
    assert (summary["status"], "trace-truncated" in ids(summary)) == ("partial", True)
    assert 700 < len(summary["steps"]) < 1300


def test_a_broken_event_costs_only_itself(load):
    summary = load(DATA.replace(b'"dur": 400,', b'"dur": 4 [[', 1)).summary()
    assert (summary["status"], summary["kernel_count"]) == ("partial", 8)
    assert "1 of its events" in finding(summary, "trace-truncated")


def test_launches_without_kernels_are_not_an_idle_device(load):
    summary = load([each for each in gpu_events() if each["cat"] != "kernel"]).summary()
    assert (summary["device_busy_us"], "no-device-activity" in ids(summary)) == (None, True)


def test_external_ids_are_trusted_only_when_genuine(load):
    events = [
        operator("aten::a", 1, 1, **{"External id": 5}),
        operator("aten::b", 3, 1, **{"External id": 6}),
    ]
    events += [
        span("kernel", "k", 9, 1, 0, 7, correlation=each, **{"External id": 5}) for each in (5, 99)
    ]
    assert sorted(load(events).events().query("kind == 'kernel'").operator) == [
        "(no operator)",
        "aten::a",
    ]


LOOKALIKES = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
    "saved web page": b"\n<!DOCTYPE html><html>",
    "TensorBoard event file": b'\x18\0\0\0\0\0\0\0\xa3\x7fK"\t\0\0\0\x1a\rbrain.Event:2',
    "execution trace": b'{"schema": "1.1.1-chakra.0.0.4", "nodes": [{"id": 2}]}',
    "export_memory_timeline": b"[[1, 2], [[0, 0]]]",
    "pickle": pickle.dumps([1]),
    "empty": b"",
    "traceEvents": b'{"a": 1}',
    "other than trace events": b'[{"a": 1}]',
    "not one of the PyTorch profiler": json.dumps([span("v8", "GC", 1, 1)]).encode(),
    "old autograd profiler": json.dumps([span("", "mm", 1, 1, pid="CPU functions")]).encode(),
    "cut off": gzip.compress(DATA)[:30],
    "zip archive": zipped({"t.json": DATA})[:200],
    "not a trace": bytes(range(1, 200)),
}


@pytest.mark.parametrize(("cause", "data"), LOOKALIKES.items(), ids=LOOKALIKES)
def test_anything_else_is_named(load, tmp_path, cause, data):
    with pytest.raises(ProfileError, match=cause) as raised:
        load(data)
    assert str(tmp_path / "trace.bin") in str(raised.value)


LIMITS = {
    "bomb of spaces": (
        lambda: gzip.compress(b'{"traceEvents": [' + b" " * 10**8, 6),
        "compression bomb",
    ),
    "bomb of events": (
        lambda: zstandard.compress(b"[" + b'{"ph":"i"},' * 10**7),
        "compression bomb",
    ),
    "huge event": (lambda: b'[{"name": "' + b"x" * 10**8, "32 MiB"),
    "deep nesting": (lambda: b'[{"args": {"x": ' + b"[" * 10**5 + b"]" * 10**5 + b"}}]", "nests"),
}


@pytest.mark.parametrize(("make", "message"), LIMITS.values(), ids=LIMITS)
def test_limits(load, make, message):
    with pytest.raises(ProfileError, match=message):
        load(make())


def test_a_log_folder_opens_its_newest_and_lists_the_rest(tmp_path):
    (tmp_path / "run").mkdir()
    newest = write(tmp_path / "run/host_1.1700000002000000000.pt.trace.json", gpu_events(2))
    older = write(tmp_path / "run/host_1.1700000001000.pt.trace.json", gpu_events(1))
    (tmp_path / "config.json").write_text("{}")
    profile = profmagic.load(tmp_path)
    assert (profile.path, profile.summary()["other_traces"]) == (newest, [str(older)])
    assert str(older) in repr(profile)


@pytest.mark.parametrize("asked", ["working/performance", "working/working/performence"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_wrong_folder_points_to_the_right_one(tmp_path, asked, exists):
    real = tmp_path / "working/working/performance"
    real.mkdir(parents=True)
    write(real / "a.pt.trace.json", gpu_events())
    if exists:
        (tmp_path / asked).mkdir()
    with pytest.raises(
        ProfileError, match="empty folder" if exists else "does not exist"
    ) as raised:
        profmagic.load(tmp_path / asked)
    assert f"Did you mean {real}?" in str(raised.value)
    doctor = cli("doctor", asked, cwd=tmp_path)
    assert (doctor.returncode, str(raised.value) in doctor.stdout) == (1, True)


def test_the_command_line(tmp_path):
    path = write(tmp_path / "t.json", gpu_events(name="aten::\x1b[2Jmm"))
    assert (
        json.loads(cli("summary", "t.json", "--json", cwd=tmp_path).stdout)
        == profmagic.load(path).summary()
    )
    text = cli("summary", path).stdout
    assert all(
        each in text for each in ("Test GPU", "steps 4–6", "1.00 ms", "8×32, 32×16", str(path))
    )
    assert "\x1b" not in text
    failed = cli("summary", tmp_path / "absent")
    assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (2, "", 1)


def test_opening_a_trace_imports_no_framework(tmp_path):
    code = "import sys, profmagic; profmagic.load(sys.argv[1]).summary(); print(*sys.modules)"
    command = [sys.executable, "-c", code, write(tmp_path / "t.json", gpu_events())]
    assert not {"torch", "IPython", "pandas"} & set(
        subprocess.check_output(command, text=True).split()
    )


def test_a_slow_load_shows_progress(load, monkeypatch, capsys):
    monkeypatch.setattr("profmagic._views.status._SILENT_S", 0)
    load(document(gpu_events(steps=3000)))
    assert "reading trace.bin" in capsys.readouterr().err


def test_ranks_are_found_wherever_the_file_has_them(tmp_path):
    for rank in (2, 1):
        job = {"pg_config": [{"ranks": [0, 1, 2]}], "rank": rank, "world_size": 3}
        write(tmp_path / f"{rank}.json", gpu_events(), distributedInfo=job)
    assert profmagic.ranks(tmp_path)["rank"].tolist() == [1, 2]
    summary = profmagic.load(tmp_path).summary()
    assert (summary["rank"], ids(summary)) == (1, [])


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void (anonymous namespace)::scan<a<b>, (c)1>(int*)", "scan"),
        (
            "void at::elementwise_kernel<4, at::BinaryFunctor<at::MulFunctor<float> > >(int)",
            "MulFunctor (elementwise_kernel)",
        ),
        ("void cutlass::Kernel<cutlass_80_gemm>(cutlass_80_gemm::Params)", "cutlass_80_gemm"),
        ("_ZN2ck12_GLOBAL__N_18conv_fwdINS_3FooEEEvv", "conv_fwd"),
        ("triton_poi_fused_0", "triton_poi_fused_0"),
    ],
)
def test_kernel_names_have_a_short_form(load, name, short):
    kernels = load(launched(name, 1, 1, 5, 1)).kernels()
    assert (kernels.name[0], kernels.short_name[0]) == (name, short)


def test_a_job_is_told_from_old_jobs_empty_files_and_exports(tmp_path):
    def rank_file(rank, stamp):
        path = tmp_path / f"secret-host_{rank}.{stamp}000.pt.trace.json"
        return write(path, gpu_events(), distributedInfo={"rank": rank, "world_size": 4})

    rank_file(0, 1600000000)
    second = [rank_file(rank, 1700000000) for rank in (1, 2)][1]
    rank_file(3, 1700000001).write_text("")
    profile = profmagic.load(tmp_path)
    assert "is empty" in finding(profile.summary(), "trace-truncated")
    profile.export(tmp_path / "for-perfetto.json")
    assert profmagic.load(tmp_path).path == profile.path
    assert profmagic.ranks(tmp_path)["rank"].tolist() == [1, 2]
    with pytest.raises(ProfileError, match="is a recording"):
        profile.export(second)
    assert "secret-host" not in profile.export(tmp_path / "report.html").read_text("utf-8")


def test_a_file_cut_in_its_last_keys_is_partial(load):
    text = json.dumps({"traceEvents": gpu_events(), "deviceProperties": [{"id": 0}]}).encode()
    assert load(text[:-2]).summary()["status"] == "partial"
    with pytest.raises(ProfileError, match="several traces"):
        load(text * 2)


def test_step_numbers_may_come_round_again(load):
    events = [span("user_annotation", f"ProfilerStep#{n % 2}", 1 + 10 * n, 10) for n in range(4)]
    assert load(events).steps().step.tolist() == [0, 1, 0, 1]


def test_other_devices_keep_their_names_and_links_through_an_export(load, tmp_path):
    events = [
        operator("aten::a", 1, 9, **{"External id": 5}),
        span("xpu_runtime", "urEnqueue", 20, 1),
    ]
    events.append(span("kernel", "k", 9, 1, 1, 7, **{"External id": 5, "Collective name": "x"}))
    summary = load(events).summary()
    assert [
        summary[key] for key in ("devices", "kernels_with_operator", "communication_count")
    ] == [["cpu", "xpu:1"], 1, 1]
    assert figures(profmagic.load(load(events).export(tmp_path / "out.json"))) == figures(
        load(events)
    )


@pytest.mark.parametrize(
    "spoil",
    [str, lambda text: text.replace("}\n ]", "},\n ]"), lambda text: text.replace("::mm", '"mm')],
    ids=["sound", "a last comma", "a quote in a name"],
)
def test_a_clean_copy_of_many_batches_has_every_event_and_the_keys_after_them(tmp_path, spoil):
    events, source, copy = gpu_events(steps=1000), Source(tmp_path / "t.json"), io.BytesIO()
    whole = {"traceEvents": events, "traceName": "/home/me", "baseTimeNanoseconds": 7}
    source.file.write_text(text := spoil(json.dumps(whole, indent=1)))
    assert len(text) > 2 * BLOCK_BYTES and (spoil is str or text != json.dumps(whole, indent=1))
    kineto.write_clean_copy(source, copy, replace(kineto.read(source), steps=Steps.of([])))
    found = json.loads(copy.getvalue().replace(rb"aten\"mm", b"aten::mm"))
    assert found == {"baseTimeNanoseconds": 7, "traceEvents": events}
