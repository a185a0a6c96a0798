"""What the builder and the vocabulary put into a Trace."""

import numpy as np
import pytest
import torch
from traces import launched, operator, span, write

import profmagic
from profmagic._readers import torch_names
from profmagic._readers.draft import Draft
from profmagic._trace.facts import MARK_PREFIX, armoured
from profmagic._trace.model import HOST, NONE, Kind, Lane, Thread


def test_a_draft_orders_links_and_unmarks_what_it_is_given_in_any_order():
    draft, thread = Draft("test"), Thread("1", "2")
    stream = draft.lane(Lane("Stream", "stream", "cuda:0"))
    draft.lane(Lane("Unused", "python", HOST, thread))
    host = draft.lane(Lane("Main", "thread", HOST, thread))
    modules = draft.lane(Lane("Modules", "modules", HOST, thread))
    kernel = draft.add("kernel", Kind.KERNEL, stream, 150, 190)
    draft.add(MARK_PREFIX + "0", Kind.LABEL, host, 100, 101)
    draft.link(kernel, launch=draft.add("launch", Kind.RUNTIME, host, 120, 125))
    draft.add("operator", Kind.OPERATOR, host, 110, 130)
    draft.add(armoured("层"), Kind.MODULE, modules, 105, 140)
    for start_ns in (103, 102, 300):
        draft.step(7, start_ns, start_ns + 50)
    trace = draft.finish()

    slices = trace.slices
    assert [lane.name for lane in trace.lanes] == ["Modules", "Main", "Stream"]
    assert [trace.names[each] for each in slices.name] == ["层", "operator", "launch", "kernel"]
    assert (trace.origin_ns, trace.marks) == (100, {"0": 0})
    assert (slices.start_ns.tolist(), trace.steps.start_ns.tolist()) == ([5, 10, 20, 50], [2, 200])
    assert slices.parent.tolist() == [NONE, NONE, 1, NONE]
    assert (slices.launch[3], slices.operator[3]) == (2, 1)


def test_two_processes_with_one_thread_id_stay_apart(tmp_path):
    events = [operator("aten::a", 1, 9, pid=5, tid=3), operator("aten::b", 2, 4, pid=6, tid=3)]
    profile = profmagic.load(write(tmp_path / "t.json", events))
    lanes = profile._report.trace.lanes
    assert [lane.thread for lane in lanes] == [Thread("5", "3"), Thread("6", "3")]
    assert profile.operators().self_us.tolist() == [9, 4]


def test_an_exports_lines_come_back_as_locations(tmp_path):
    names = ["12: a = {1: 2}", "(lines not noted)", "3: "]
    events = [span("cell_line", name, 1 + 10 * at, 10) for at, name in enumerate(names)]
    profile = profmagic.load(write(tmp_path / "t.json", [*events, operator("aten::a", 2, 1)]))
    assert profile.lines()[["line", "source"]].values.tolist() == [[3, ""], [12, "a = {1: 2}"]]
    assert [each.title for each in profile._report.trace.locations] == names
    assert "lines-incomplete" in [each.id for each in profile.findings]


@pytest.mark.parametrize(("inner", "fires"), [("cudnn_convolution", True), ("_to_copy", False)])
def test_autocasts_conversions_are_no_float32_convolution(tmp_path, inner, fires):
    events = [
        operator("aten::conv2d", 1, 20, [[8, 8]]),
        operator(f"aten::{inner}", 2, 10, [[8, 8]]),
        *launched("kernel", 1, 3, 10, 500),
    ]
    device = {"id": 0, "name": "Tesla T4", "warpSize": 32, "computeMajor": 7, "computeMinor": 5}
    profile = profmagic.load(write(tmp_path / "t.json", events, deviceProperties=[device]))
    assert ("fp32-matmul" in [each.id for each in profile.findings]) == fires


def test_operands_are_where_torchs_schemas_have_them():
    first_names = {
        "MATMUL": {"self", "mat1", "batch1"},
        "CONVOLUTION": {"input"},
        "ATTENTION": {"query"},
        "RECURRENT": {"input"},
    }
    schemas = [each for each in torch._C._jit_get_all_schemas() if not each.overload_name]
    checked = set()
    for schema in schemas:
        meaning = torch_names.meaning_of(schema.name)
        if meaning.first_operand is not None:
            names = [each.name for each in schema.arguments]
            assert names[meaning.first_operand] in first_names[meaning.work.name], schema
            assert any(name.startswith("grad_out") for name in names) == meaning.is_backward, schema
            checked.add(schema.name)
    assert len(checked) == 22


def test_element_types_have_torchs_sizes():
    found = torch_names.ELEMENT_TYPES.values()
    sizes = [getattr(torch, each.name).itemsize for each in found]
    assert np.array_equal(sizes, [each.size_bytes for each in found])
