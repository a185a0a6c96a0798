"""Sets of time, against sets of whole numbers. The warm-up's lines have times below zero."""

import numpy as np
import pytest

from profmagic._trace.intervals import Intervals

TIME = np.arange(-40, 40)


def instants(intervals):
    return set(TIME[intervals.within(TIME, TIME + 1) == 1].tolist())


def drawn(random):
    start = random.integers(-30, 20, random.integers(4))
    end = start + random.integers(1, 12, len(start))
    expected = {each for span in zip(start, end, strict=True) for each in range(*span)}
    return Intervals.covering(start, end), expected


@pytest.mark.parametrize("seed", range(3))
def test_they_combine_as_sets_do(seed):
    random = np.random.default_rng(seed)
    for _ in range(100):
        (first, a), (second, b) = drawn(random), drawn(random)
        for found, expected in ((first | second, a | b), (first.without(second), a - b)):
            assert (instants(found), found.total_ns) == (expected, len(expected))
        assert instants(first.gaps()) == set(TIME.tolist()) - a
