"""Ascend recordings: the public samples, and made-up files in the shapes that users bring."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import ascend_files as made
import pytest
from ascend_files import KERNELS, STAMP, SUMMARY, as_csv, rows, span, torch_folder, write
from support import RECORDINGS, finding, ids, recording

import profmagic
from profmagic._readers import formats
from profmagic._readers.unpack import Source

_LISTING = RECORDINGS / "ascend" / "expected.json"
EXPECTED = json.loads(_LISTING.read_text()) if _LISTING.exists() else {"expected.json": {}}
LONE_FILES = [
    (sample, file)
    for sample, files in EXPECTED.items()
    for file, figures in files.items()
    if "top_kernels" in figures
]
PARTS = ["compute_us", "communication_us", "copy_us", "data_us", "host_wait_us", "other_us"]
TOTALS = ("kernel_count", "kernel_time_us", "communication_count", "communication_time_us")
MADE_TOTALS = [4, 1296.625, 1, 40.75]
OUTPUT = "ASCEND_PROFILER_OUTPUT"


@cache
def load(name):
    return profmagic.load(recording(name, "ascend"))


def close(value):
    return pytest.approx(value, abs=0.01, rel=0)


def totals(path):
    summary = profmagic.load(path).summary()
    return [summary[key] for key in TOTALS]


def check(profile, expected):
    summary, kernels = profile.summary(), profile.kernels(by_shape=True)
    count, time_us, collectives, collective_us = (summary[key] for key in TOTALS)
    assert (summary["source"], summary["status"]) == ("ascend", "complete")
    assert count - collectives == expected["kernels"]
    assert time_us - collective_us == close(expected["kernel_time_us"])
    assert collectives == expected.get("communication_ops", collectives)
    assert collective_us == close(expected.get("communication_time_us", collective_us))
    assert [step["step"] for step in summary["steps"]] == expected["steps"]
    assert summary["operator_count"] == expected.get("cpu_ops", summary["operator_count"])
    top = profile.kernels().query("~name.str.contains('hcom_|AllReduce')").head(3)
    assert list(zip(top.name, top.calls, top.total_us, strict=True)) == [
        (each["name"], each["count"], close(each["total_us"])) for each in expected["top_kernels"]
    ]
    if "kernels_with_shapes" in expected:
        own = kernels[(kernels.shapes_from == "kernel") & kernels.shapes.str.contains(r"\d")]
        # The listing takes the 16 of a DT_BF16 that has slipped into the shapes column for one.
        slipped = "cells-missing" in ids(summary)
        assert own.calls.sum() + slipped == expected["kernels_with_shapes"]
    if linked := expected.get("kernels_linked_to_op"):
        assert summary["kernels_with_operator"] - collectives == linked
    if expected.get("top_op_types") and not summary["operator_count"]:
        by_type = kernels[~kernels.name.str.startswith("hcom_")].groupby("operator").total_us.sum()
        assert list(by_type.nlargest(3).items()) == [
            (each["name"], close(each["total_us"])) for each in expected["top_op_types"]
        ]


class TestSamples:
    @pytest.mark.parametrize(("sample", "file"), LONE_FILES)
    def test_each_file_on_its_own(self, sample, file):
        check(load(sample if sample.endswith(file) else f"{sample}/{file}"), EXPECTED[sample][file])

    @pytest.mark.parametrize("sample", [name for name in EXPECTED if name.startswith("pt_")])
    def test_each_folder(self, sample):
        profile, files = load(sample), EXPECTED[sample]
        # The kernel table is listed first, and its figures count where the timeline's differ.
        expected = {key: value for each in reversed(files.values()) for key, value in each.items()}
        check(profile, expected)
        if "peak_allocated_bytes" in expected:
            peaks = profile.summary()["peak_memory_bytes"]
            assert list(peaks.values()) == [expected["peak_allocated_bytes"]]
            assert profile.memory().reserved_bytes.max() == expected["peak_reserved_bytes"]
        if "peak_process_bytes" in expected:
            sampled = [each.process_peak_bytes for each in profile._report.trace.devices]
            assert list(filter(None, sampled)) == [expected["peak_process_bytes"]]
        steps = profile.steps()
        assert steps[PARTS].sum(axis=1).tolist() == close(steps.duration_us.tolist())

    @pytest.mark.parametrize("sample", ["pt_level0_text", "pt_cann83_csv_only", "msprof_db_edited"])
    def test_views_and_exports(self, sample, tmp_path):
        profile = load(sample)
        assert "npu:" in repr(profile)
        assert "npu:" in profile._repr_html_()
        assert totals(profile.export(tmp_path / "out.json")) == close(totals(profile.path))

    def test_old_iterations_are_steps_and_repeated_lanes_count_once(self):
        summary = load("msprof_old_timeline_only").summary()
        assert [step["duration_us"] for step in summary["steps"]] == close([47587.81, 15369.16])
        assert summary["kernel_count"] - summary["communication_count"] == 2 * 139

    def test_the_breakdown_agrees_with_the_vendors(self):
        step = load("pt_cann83_csv_only").steps().iloc[0]
        assert [step.compute_us, step.communication_us, step.other_us] == close(
            [231290.1, 420174.26, 158558]
        )
        assert load("pt_level1_text").steps().communication_us[0] == close(101963.203)

    @pytest.mark.parametrize("sample", ["pt_level0_text", "pt_level0_db"])
    def test_level0_shapes_come_from_the_operators(self, sample):
        profile = load(sample)
        kernels = profile.kernels(by_shape=True).query("~name.str.startswith('hcom_')")
        assert kernels.groupby("shapes_from").calls.sum().to_dict() == {"operator": 176}
        assert "[[32, 4096], [4096, 9216]]" in set(kernels.query("operator == 'aten::mm'").shapes)
        text = finding(profile.summary(), "no-shapes")
        assert "176 of 187" in text
        assert "Level1" in text

    @pytest.mark.parametrize("sample", ["pt_level0_text", "pt_level1_text", "pt_level1_db"])
    def test_links_copies_and_blocks(self, sample):
        profile = load(sample)
        events, digest = profile.events(), profile._report.digest
        work = events[events.kind.isin(["kernel", "copy"])]
        assert (work.kind == "copy").sum() == 24
        assert work.query("kind == 'kernel'").launch_delay_us.count() == 191
        assert set(events[events.name == "ReluBackward0"].forward) == {"aten::relu_"}
        live = digest.at_peak[digest.curves[0].device]
        assert live["bytes"].sum() == 1245688832
        assert 19268096 in live["bytes"][live["name"] == "aten::_to_copy"]

    @pytest.mark.parametrize("sample", ["pt_level1_text", "pt_level1_db"])
    def test_ranks(self, sample):
        folder = recording(sample, "ascend")
        assert profmagic.ranks(folder)["rank"].tolist() == [0, 1]
        summary = profmagic.load(folder, rank=1).summary()
        assert (summary["rank"], summary["devices"]) == (1, ["cpu", "npu:1"])

    def test_a_table_that_was_cut_down_says_so(self):
        assert "58,194" in finding(load("pt_cann85_no_schedule").summary(), "kernels-missing")

    @pytest.mark.parametrize("name", ["normal", "slice"])
    def test_empty_files_are_refused(self, name):
        with pytest.raises(profmagic.ProfileError, match=r"op_summary\w+\.csv is empty"):
            load(f"msprof_new_names_only/{name}")


def with_numbers(change):
    header, *body = rows()
    return [header, *([*row[:5], *map(change, row[5:8]), *row[8:]] for row in body)]


def with_commas(cell):
    return cell.replace(".", ",")


SPREADSHEETS = {
    "semicolons and decimal commas": as_csv(with_numbers(with_commas), delimiter=";"),
    "decimal commas in quotes": as_csv(with_numbers(with_commas)),
    "thousands": as_csv(rows()).replace("1250.5", '"1,250.50"'),
    "German thousands": as_csv(with_numbers(with_commas), delimiter=";").replace("1250,", "1.250,"),
    "BOM": as_csv(rows()).encode("utf-8-sig"),
    "GBK": as_csv(rows()).encode("gbk"),
    "UTF-16 with tabs": as_csv(rows(), delimiter="\t").encode("utf-16"),
    "UTF-16 without a BOM": as_csv(rows()).encode("utf-16-be"),
    "µs, and NULs at the end": as_csv(rows()).replace("(us)", "(μs)") + "\0" * 99,
    "capitals": as_csv([[each.upper() for each in rows()[0]], *rows()[1:]]),
    "title, blank and sum rows": as_csv(
        [["Run 3"], [], *rows()[:2], [""] * 11, *rows()[2:], ["Sum", *[""] * 5, "1296.625"]]
    ),
    "a sum of every column": as_csv(
        [*rows(), ["Total", *[""] * 4, "7000000000004229", "1296.625"]]
    ),
    "other order": as_csv([row[::-1] for row in rows()], lineterminator="\r"),
    "gzip": gzip.compress(as_csv(rows()).encode()),
}


class TestTables:
    @pytest.mark.parametrize("form", SPREADSHEETS)
    def test_a_spreadsheet_changes_no_figure(self, form, tmp_path):
        profile = profmagic.load(write(tmp_path, {"renamed": SPREADSHEETS[form]}) / "renamed")
        summary, kernels = profile.summary(), profile.kernels(by_shape=True)
        assert [summary[key] for key in TOTALS] == MADE_TOTALS
        assert summary["steps"] == [{"step": 7, "duration_us": 1337.875}]
        assert ids(summary) == ["no-operators"]
        assert kernels.iloc[2][["name", "operator", "shapes", "dtypes"]].tolist() == [
            *("激活", "Relu", "[[8, 4], []]", '["c10::Half", "long int"]')
        ]
        assert kernels.flops[0] == 2 * 8 * 32 * 4

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            (as_csv(with_numbers(lambda _: "1,250")), "decimals or thousands"),
            (as_csv(rows()).replace("1250.5", "1250,5"), "12 cells on line 2"),
            (as_csv(with_numbers(lambda _: "#####")), "line 2.*#####"),
            (as_csv(rows()[:1]), "no rows"),
            (as_csv([row[:6] + row[7:] for row in rows()]), "without its duration column"),
            ("OP Type,Core Type,Count\nRelu,AI_CORE,2\n", "Open the folder"),
        ],
    )
    def test_what_cannot_be_read_names_its_cause(self, text, cause, tmp_path):
        with pytest.raises(profmagic.ProfileError, match=cause):
            profmagic.load(write(tmp_path, {"k.csv": text}) / "k.csv")

    def test_rounded_starts_are_rebuilt_or_taken_from_the_timeline(self, tmp_path):
        text = as_csv(with_numbers(lambda cell: "1.75E+15" if "\t" in cell else cell))
        folder = write(torch_folder(tmp_path), {f"{OUTPUT}/kernel_details.csv": text})
        alone = profmagic.load(folder / OUTPUT / "kernel_details.csv").summary()
        assert "1.75E+15" in finding(alone, "times-rounded")
        assert (alone["device_busy_us"], alone["steps"]) == (1296.625, [])
        together = profmagic.load(folder)
        assert (together.findings, totals(folder)) == ([], MADE_TOTALS)
        assert together.events().query("name == 'product'").start_us.tolist() == [103.125]

    def test_half_a_row_is_not_counted(self, tmp_path):
        text = as_csv(rows())
        write(tmp_path, {"kernel_details.csv": text[: text.index("40.75") + 1]})
        summary = profmagic.load(tmp_path).summary()
        assert (summary["status"], summary["kernel_count"]) == ("partial", 3)


class TestFolders:
    def test_every_way_in_leads_to_the_one_recording(self, tmp_path):
        folder = torch_folder(tmp_path / "all" / "renamed")
        write(folder / "PROF_000001_1_X", made.collected())
        flat = shutil.copytree(folder / OUTPUT, tmp_path / "flat")
        places = [folder, folder.parent, folder / OUTPUT, flat]
        zips = [
            shutil.make_archive(tmp_path / f"{n}", "zip", each) for n, each in enumerate(places)
        ]
        for path in [*places, *zips, folder / "PROF_000001_1_X"]:
            summary = profmagic.load(path).summary()
            assert [summary[key] for key in TOTALS] == MADE_TOTALS, path
            assert (summary["operator_count"], summary["other_traces"]) == (3, []), path
            assert not ids(summary), path

    def test_one_file_says_that_there_is_more(self, tmp_path):
        profile = profmagic.load(torch_folder(tmp_path) / OUTPUT / "trace_view.json")
        assert f"Open {tmp_path} " in finding(profile.summary(), "part-of-recording")
        product = profile.kernels(by_shape=True).iloc[0]
        assert (product.operator, product.shapes_from) == ("aten::mm", "operator")

    def test_a_parent_gives_the_newest_by_the_time_inside(self, tmp_path):
        newer, older = (torch_folder(tmp_path / n, ended_s=s) for n, s in (("a", 9), ("b", 1)))
        summary = profmagic.load(tmp_path).summary()
        assert (summary["path"], summary["other_traces"]) == (str(newer), [str(older)])

    def test_a_stored_zip_keeps_its_marks_even_inside_another_zip(self, tmp_path):
        mark = span("profmagic::mark#3", 1, 1, 5, 1, "cpu_op")
        torch_folder(tmp_path / "in" / "w_1_ascend_pt", [mark, *made.torch_events()])
        inner = shutil.make_archive(tmp_path / "run" / "trace", "zip", tmp_path / "in")
        outer = shutil.make_archive(tmp_path / "outer", "zip", tmp_path / "run")
        for source in (Source(Path(inner)), Source(Path(outer), "trace.zip")):
            assert formats.read(source).marks == {"3": 5000}

    def test_a_timeline_that_is_cut_off_is_filled_in_from_the_table(self, tmp_path):
        text = json.dumps(made.torch_events())
        folder = torch_folder(tmp_path, text[: text.index("hcom_")])
        summary = profmagic.load(folder).summary()
        assert ([summary[key] for key in TOTALS], summary["status"]) == (MADE_TOTALS, "partial")
        assert "trace_view.json ends early" in finding(summary, "trace-truncated")

    def test_files_of_two_runs_are_not_added_up(self, tmp_path):
        others = [(*each[:3], each[3] + 9000, each[4] + 1) for each in KERNELS]
        folder = torch_folder(tmp_path, made.device_events(others))
        assert totals(folder) == MADE_TOTALS
        assert "files-disagree" in ids(profmagic.load(folder).summary())

    def test_slices_are_joined_and_an_earlier_export_is_left_out(self, tmp_path):
        events, output = made.device_events(), "mindstudio_profiler_output"
        tables = [as_csv(rows(part, SUMMARY, 3)) for part in (KERNELS[:2], KERNELS[2:])]
        files = {
            f"{output}/op_summary_20240101000000.csv": as_csv(rows(KERNELS, SUMMARY, 3)),
            f"{output}/op_summary_slice_0_20241231000000.csv": tables[0],
            f"{output}/op_summary_slice_0_{STAMP}.csv": tables[0],
            f"{output}/op_summary_slice_1_20250101120003.csv": tables[1],
            f"{output}/msprof_slice_0_{STAMP}.json": events[:5],
            f"{output}/msprof_slice_1_{STAMP}.json": events[5:],
            f"{output}/prof_rule_0_{STAMP}.json": {"status": 0},
        }
        summary = profmagic.load(write(tmp_path, files)).summary()
        assert [summary[key] for key in TOTALS] == MADE_TOTALS
        assert (summary["devices"], ids(summary)) == (["cpu", "npu:3"], ["no-operators"])
        (tmp_path / output / f"msprof_slice_0_{STAMP}.json").unlink()
        assert "Slice 0" in finding(profmagic.load(tmp_path).summary(), "trace-truncated")

    def test_old_devices_open_together_or_one_by_one(self, tmp_path):
        header = "Op Name,Task Type,Task Start Time,Task Duration(us)\n"
        files = {
            f"device_{device}/summary/op_summary_{device}_1_{iteration}.csv": header
            + f"Cast,AI_CPU,{iteration * 5_000_000},{device + 1}\n"
            for device in (0, 1)
            for iteration in (1, 2)
        }
        assert totals(write(tmp_path, files))[:2] == [4, 6]
        profile = profmagic.load(tmp_path / "device_1")
        assert profile.summary()["devices"] == ["cpu", "npu:1"]
        assert profile.events().start_us.tolist() == [0, 5000]

    def test_a_dataset_with_a_similar_layout_is_no_recording(self, tmp_path):
        write(tmp_path, {"device_0/data/1.png": b"\1", "device_0/info.json": {}})
        with pytest.raises(profmagic.ProfileError, match="holds no trace"):
            profmagic.load(tmp_path)

    def test_tables_exported_as_json(self, tmp_path):
        header, *body = rows(header=SUMMARY)
        table = [dict(zip(header, row, strict=True)) for row in body]
        write(tmp_path, {f"mindstudio_profiler_output/op_summary_{STAMP}.json": table})
        assert totals(tmp_path) == MADE_TOTALS


class TestDatabases:
    @pytest.fixture
    def path(self, tmp_path):
        path = tmp_path / "a ?#%20 b" / "msprof_1.db"
        path.parent.mkdir()
        with closing(sqlite3.connect(path)) as database:
            database.executescript("""
                PRAGMA journal_mode = WAL;
                CREATE TABLE STRING_IDS (id, value);
                CREATE TABLE COMPUTE_TASK_INFO (name, globalTaskId);
                CREATE TABLE TASK (startNs, endNs, deviceId, globalTaskId, taskType);
                INSERT INTO STRING_IDS VALUES (1, 'Cast'), (2, 'KERNEL_AIVEC'), (3, 'EVENT_WAIT');
                INSERT INTO COMPUTE_TASK_INFO VALUES (1, 10);
                INSERT INTO TASK VALUES (1000, 3500, 5, 10, 2), (4000, 9000, 5, 11, 3);
            """)
        return path

    def test_nothing_is_written_beside_it(self, path):
        before = path.read_bytes(), path.parent.stat().st_mtime_ns
        summary = profmagic.load(path).summary()
        assert (summary["devices"], summary["device_busy_us"]) == (["cpu", "npu:5"], 2.5)
        assert (path.read_bytes(), path.parent.stat().st_mtime_ns) == before

    def test_it_opens_compressed(self, path, tmp_path):
        write(tmp_path, {"renamed.gz": gzip.compress(path.read_bytes())})
        for packed in (
            tmp_path / "renamed.gz",
            shutil.make_archive(tmp_path / "z", "zip", path.parent),
        ):
            assert totals(packed) == [1, 2.5, 0, 0]

    def test_half_of_it_is_refused(self, path):
        path.write_bytes(path.read_bytes()[:9000])
        with pytest.raises(profmagic.ProfileError, match="damaged or cut off"):
            profmagic.load(path)
