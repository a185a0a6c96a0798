"""The catalogue fits the notes that the source makes, and a fault costs only one finding."""

import ast
import json
import re
import shutil

import pytest
from support import ROOT

import profmagic
from profmagic._analysis import findings
from profmagic._analysis.findings import catalogue
from profmagic._analysis.findings.catalogue.template import filled
from profmagic._trace.notes import Note

RUN = ROOT / "tests" / "fixtures" / "run-format-1"
CARRIED = {"saving_us", "cell_saving_us", "place", "span_ns", "slice_name"}


def literals(node):
    if isinstance(node, ast.IfExp):
        return literals(node.body) + literals(node.orelse)
    return [ast.literal_eval(node)]


def notes_in_the_source():
    """For each call of Note: where it is, the entries that it can choose, and its values' names."""
    for path in (ROOT / "profmagic").rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "Note":
                id, *cause = call.args
                causes = literals(cause[0]) if cause else [""]
                keys = [(ast.literal_eval(id), each) for each in causes]
                yield f"{path.name}:{call.lineno}", keys, {each.arg for each in call.keywords}


def values_used_by(entry):
    names = set(re.findall(r"\{(\w+)", "".join(entry)))
    return names - {"saving_us"} | {"saving"} if entry.severity == "by saving" else names


def test_every_note_supplies_its_entry_and_every_entry_is_used():
    used = set()
    for where, keys, supplied in notes_in_the_source():
        needed = set().union(*(values_used_by(catalogue.ENTRIES[key]) for key in keys))
        assert needed <= supplied <= needed | CARRIED, where
        used.update(keys)
    assert used == set(catalogue.ENTRIES)


def test_every_template_closes_its_clauses():
    for key, entry in catalogue.ENTRIES.items():
        for text in entry:
            while (shorter := re.sub(r"\[[^][]*\]|\{[^{}]*\}", "", text)) != text:
                text = shorter
            assert not set("[]{}|") & set(text), key


@pytest.mark.parametrize(
    ("template", "value", "text"),
    [
        (
            "{x:size}, {x:duration}, {x:count(row)}, {x:,}",
            2048,
            "2.00 KiB, 2.05 ms, 2,048 rows, 2,048",
        ),
        ("a[ in {x}].", None, "a."),
        ("a[ in {x}].", 0, "a in 0."),
        ("a[ in {x}].", "[b|{c}]", "a in [b|{c}]."),
        ("[{x:if}yes|no]", 0, "no"),
        ("[{x:is(1)}one|{x:is(2)}two|many]", 2, "two"),
        ("[outer[ {x}]|other]", None, "outer"),
        ("[{x:join(, )}|none]", [], "none"),
    ],
)
def test_templates(template, value, text):
    assert filled(template, {"x": value}) == text


def divides_by_zero(seen):
    return 1 / 0


def lacks_a_value(seen):
    return Note("memory-inflated", kept=None)


BROKEN = [
    (divides_by_zero, "divides-by-zero", ZeroDivisionError),
    (lacks_a_value, "memory-inflated", ValueError),
]


@pytest.mark.parametrize(("rule", "check", "error"), BROKEN)
def test_a_fault_costs_one_finding_unless_debugging(rule, check, error, monkeypatch):
    def sound(seen):
        return Note("trace-repaired")

    before = profmagic.load(RUN).findings
    monkeypatch.setattr(findings, "_RULES", (rule, *findings._RULES, sound))
    monkeypatch.setenv("PROFMAGIC_DEBUG", "0")
    profile = profmagic.load(RUN)
    found = {each["id"]: each for each in profile.summary()["findings"]}
    assert set(found) == {"check-failed", "trace-repaired", *(each["id"] for each in before)}
    failed = found["check-failed"]
    assert failed["severity"] == "info"
    assert check in failed["title"]
    assert error.__name__ in failed["evidence"]
    assert "PROFMAGIC_DEBUG=1" in failed["fix"]
    assert failed["title"] in repr(profile)
    monkeypatch.setenv("PROFMAGIC_DEBUG", "1")
    with pytest.raises(error):
        profmagic.load(RUN).summary()


def test_a_stored_finding_keeps_its_words_and_takes_the_place_of_the_rule(tmp_path, monkeypatch):
    def rule(seen):
        return Note("no-operators", "none-ran")

    stored = {"id": "no-operators", "severity": "error", "title": "T", "evidence": "E", "fix": "F"}
    manifest = shutil.copytree(RUN, tmp_path / "run") / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"findings": [stored]}))
    monkeypatch.setattr(findings, "_RULES", (rule,))
    unknown = dict.fromkeys(("saving_us", "line", "cell_saving_us", "where"))
    assert profmagic.load(manifest.parent).findings == [stored | unknown]
