"""A damaged ledger costs the run its whole-cell figures, and nothing else."""

import gzip
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, finding, numbers

import profmagic

RUN = ROOT / "tests" / "fixtures" / "run-format-2"
PACKED = (RUN / "ledger.json.gz").read_bytes()
TEXT = gzip.decompress(PACKED)


def opened_with(folder, content):
    shutil.copytree(RUN, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    (folder / "ledger.json.gz").unlink()
    if content is not None:
        (folder / "ledger.json.gz").write_bytes(content)
    return profmagic.load(folder)


def edited(path, value):
    ledger = holder = json.loads(TEXT)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return json.dumps(ledger).encode()


DAMAGE = {
    "missing": None,
    "empty": b"",
    "zeroed": b"\0" * len(PACKED),
    "cut": PACKED[: len(PACKED) // 2],
    "not JSON": b"<html>Sign in</html>",
    "another file": b"{}",
    "a line that calls itself": edited(("sites", 2, 0), 2),
    "a function too few": edited(("functions",), []),
    "no lines": edited(("sites",), []),
    "no ticks": edited(("ticks", "activities"), []),
    "no steps": edited(("steps", "rows"), []),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_recorded_steps_still_open(tmp_path, damage):
    run = opened_with(tmp_path, DAMAGE[damage])
    summary = run.summary()
    assert (summary["status"], summary["cell"], numbers(summary)) == ("partial", None, [2, 3])
    assert "ledger.json.gz" in finding(summary, "trace-truncated")
    assert run.source().empty and run.operators().equals(profmagic.load(RUN).operators())
    assert repr(run) and run._repr_html_()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_one_that_was_unpacked_and_saved_again_reads_the_same(tmp_path, encoding):
    text = json.dumps(json.loads(TEXT), indent=1).replace("\n", "\r\n")
    run = opened_with(tmp_path, text.encode(encoding))
    assert run.summary() == profmagic.load(RUN).summary() | {"path": str(tmp_path)}


def paths_of_numbers(value, path=()):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value[:12])
        return [found for key, each in items for found in paths_of_numbers(each, (*path, key))]
    return [] if isinstance(value, str) else [path]


@given(
    st.sampled_from(paths_of_numbers(json.loads(TEXT))),
    st.sampled_from([None, -5, 0, 1, 7, 2**40, 2**70]),
)
def test_no_wrong_number_makes_it_crash(tmp_path_factory, path, value):
    run = opened_with(tmp_path_factory.getbasetemp() / "edited", edited(path, value))
    assert numbers(run.summary()) == [2, 3]
    assert repr(run) and run._repr_html_()
