import json
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from traces import document, figures, gpu_events, launched, operator, span

import profmagic
from profmagic._trace.nesting import depths, nesting_order, parents


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("properties") / "t.json"

    def load_bytes(data):
        path.write_bytes(data if isinstance(data, bytes) else json.dumps(document(data)).encode())
        return profmagic.load(path)

    return load_bytes


names = st.sampled_from(["a", "b", 'q"}, {"ph": "', "\\"])
trees = st.recursive(
    st.just([]), lambda inner: st.lists(st.tuples(names, inner), max_size=4), max_leaves=25
)
spans = st.lists(
    st.tuples(st.integers(1, 200), st.integers(0, 60), st.integers(1, 3)), min_size=1, max_size=30
)


def nested(tree, start=1):
    """Operators with a kernel each, and when they end."""
    events = []
    for name, children in tree:
        inside, end = nested(children, start + 4)
        events += [operator(name, start, end + 1 - start, [[start % 3]]), *inside]
        events += launched(name, start, start + 1, start + 9, 7)
        start = end + 2
    return events, start


@given(trees)
def test_self_times_add_up(load, tree):
    profile = load(nested([("root", tree)])[0])
    operators, events = profile.operators().set_index("name"), profile.events()
    in_launches = events.query("kind == 'runtime'").duration_us.sum()
    assert operators.self_us.sum() + in_launches == operators.total_us["root"]
    assert (
        operators.self_device_us.sum()
        == operators.device_us["root"]
        == profile.summary()["kernel_time_us"]
    )


@given(spans)
def test_busy_time_is_the_union_and_parts_add_up(load, kernels):
    events = [span("user_annotation", f"ProfilerStep#{n}", 1 + 70 * n, 70) for n in range(3)]
    for id, (start, duration, stream) in enumerate(kernels):
        events += launched("nccl" if id % 3 else "k", id, start, start + 3, duration, stream=stream)
    profile = load(events)
    covered = {each for start, duration, _ in kernels for each in range(start, start + duration)}
    assert profile.summary()["device_busy_us"] == len(covered)
    steps = profile.steps()
    parts = steps.loc[:, "compute_us":"other_us"]
    assert parts.sum(axis=1).tolist() == steps.duration_us.tolist()
    assert (parts >= 0).all(axis=None)


@given(spans)
def test_nesting_agrees_with_a_stack(given_spans):
    start, duration, lane = np.array(given_spans).T
    order = nesting_order(lane, start, start + duration)
    lane, start, end = lane[order], start[order], (start + duration)[order]
    stack, expected = [], []
    for row in range(len(lane)):
        while stack and not (
            lane[stack[-1]] == lane[row] and start[row] < end[stack[-1]] >= end[row]
        ):
            stack.pop()
        expected.append((stack[-1] if stack else -1, len(stack)))
        stack.append(row)
    found = parents(lane, start, end)
    assert list(zip(found, depths(found), strict=True)) == expected


@given(trees, st.randoms(use_true_random=False), st.integers(8, 900))
def test_event_order_and_chunk_boundaries_change_nothing(load, tree, chance, block_bytes):
    events = nested(tree, 10_000)[0] + gpu_events(2)
    expected = figures(load(events))
    chance.shuffle(events)
    with mock.patch("profmagic._readers.unpack.BLOCK_BYTES", block_bytes):
        found = figures(load(events))
    assert found[0] == expected[0]
    assert [sorted(each.splitlines()) for each in found[1:]] == [
        sorted(each.splitlines()) for each in expected[1:]
    ]


TEXT = json.dumps(document(gpu_events(2), distributedInfo={"rank": 0})).encode()
PIECES = [
    b"",
    b'"',
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b"null",
    b"-",
    b"9" * 25,
    b"e99",
    b"\\",
    b"\xff",
    b'"x"',
    b"\\ud800",
]


def use_fully(load, data):
    with suppress(profmagic.ProfileError):
        profile = load(data)
        json.dumps(profile.summary(), allow_nan=False)
        assert repr(profile)
        assert profile._repr_html_()
        for table in (profile.events, profile.memory, profile.steps):
            table()


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.integers(0, len(TEXT)), st.integers(0, 30), st.sampled_from(PIECES)),
        min_size=1,
        max_size=4,
    )
)
def test_a_mutated_file_gives_a_profile_or_a_profile_error(load, edits):
    data = TEXT
    for place, length, piece in edits:
        data = data[:place] + piece + data[place + length :]
    use_fully(load, data)


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "B", "E", "M", "kernel", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["rank", "id", "name"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.data())
def test_any_value_anywhere_gives_a_profile_or_a_profile_error(load, data):
    whole = json.loads(TEXT)
    owners = [
        whole,
        *whole["deviceProperties"],
        *whole["traceEvents"],
        *(each["args"] for each in whole["traceEvents"]),
    ]
    for _ in range(3):
        owner = data.draw(st.sampled_from([each for each in owners if each]))
        owner[data.draw(st.sampled_from(sorted(owner)))] = data.draw(values)
    use_fully(load, json.dumps(whole).encode())
