"""The manual's examples run, its links lead somewhere, and it lists what the code offers."""

import inspect
import re

import pytest
from profiles import PARTS
from support import ROOT, Kernel

import profmagic
from profmagic import _cli
from profmagic._analysis.findings import catalogue
from profmagic._magics import arguments

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
# What the examples take for granted.
GIVEN = """
import torch
from torch import nn
import profmagic
model, loss_fn = nn.Linear(64, 4), nn.MSELoss()
opt, x = torch.optim.SGD(model.parameters(), lr=0.01), torch.ones(64, 64)
loader = [(x, torch.ones(64, 4))] * 12
def train(model, loader):
    for x, y in loader:
        loss_fn(model(x), y).backward(); opt.step(); opt.zero_grad()
def test(model):
    model(x)
"""


def text_of(page):
    return page.read_text(encoding="utf-8")


def test_every_python_example_runs(tmp_path):
    examples = [
        each for page in PAGES for each in re.findall(r"```python\n(.*?)```", text_of(page), re.S)
    ]
    assert len(examples) >= 8
    with Kernel(tmp_path, GIVEN) as kernel:
        for example in examples:
            assert kernel.run(example).stderr == "", example


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


def test_the_findings_page_lists_exactly_the_catalogue():
    pages = [text_of(ROOT / "docs" / name) for name in ("findings.md", "mistakes.md")]
    first_cells = re.findall(r"^\| (`.*?) \|", "\n".join(pages), re.M)
    listed = re.findall(r"`([^`]+)`", " ".join(first_cells))
    assert sorted(listed) == sorted({id for id, _ in catalogue.ENTRIES})


def section(heading):
    return re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", REFERENCE, re.M | re.S)[1]


def rows_of(heading):
    """The cells of the tables in a section of the reference."""
    return [line[2:-2].split(" | ") for line in section(heading).splitlines() if line[:2] == "| "]


def names_in(text):
    """Such as a and b for "`a(x=1)`, `b`" or for "`a, b`"."""
    code = re.sub(r"\(.*?\)", "", ", ".join(re.findall(r"`([^`]+)`", text)))
    return code.split(", ") if code else []


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


def flags_of(parser):
    return {each for action in parser._actions for each in action.option_strings} - {"-h", "--help"}


def test_the_reference_has_exactly_the_public_functions():
    listed = re.findall(r"`(\w+)(\(.*?\))?`", " ".join(row[0] for row in rows_of("Python")))
    assert {name for name, _ in listed} == set(profmagic.__all__) - {"Profile", "Comparison"}
    options = {each.dest for each in arguments.PROFILE._actions} - {"variable", "widget", "quiet"}
    for name, parameters in listed:
        if parameters:
            actual = inspect.signature(getattr(profmagic, name)).parameters
            said = options if parameters == "(**options)" else re.findall(r"[( ](\w+)", parameters)
            assert sorted(said) == sorted(actual), name


def test_the_reference_has_exactly_the_members_columns_and_keys_of_a_profile():
    profile = profmagic.load(ROOT / "tests" / "fixtures" / "run-format-1")
    tables = {names_in(name)[0]: cell for name, cell in rows_of("Profile") if name[0] == "`"}
    others = names_in(section("Profile").partition(" and has ")[2].partition("|")[0])
    assert {*tables, *others} == {name for name in dir(profile) if name[0] != "_"}
    # These two rows refer to other text for the rest of their columns.
    rest = {"steps": PARTS, "events": names_in(tables["kernels"])[5:]}
    tables["memory_at_peak"] = tables["memory_at_peak"].partition(";")[0]
    for name, cell in tables.items():
        assert sorted([*names_in(cell), *rest.get(name, [])]) == sorted(getattr(profile, name)()), (
            name
        )
    keys = [key for row in rows_of("summary()") for key in names_in(row[0])]
    assert sorted(keys) == sorted(profile.summary())


def test_the_reference_has_exactly_the_options_of_the_magics():
    rows = [" ".join(row) for row in rows_of("Magics")]
    assert flags_in(" ".join(row for row in rows if row.startswith("`-"))) == flags_of(
        arguments.PROFILE
    )
    for parser in (arguments.OPEN, arguments.COMPARE):
        (row,) = (row for row in rows if row.startswith(f"`{parser.prog} "))
        assert flags_in(row) == flags_of(parser)


def test_the_reference_has_exactly_the_commands_and_their_flags():
    usages = re.findall(r"`(?:profmagic )?(\w+) ([A-Z[][^`]*)`", section("Command line"))
    commands = _cli._parser()._actions[-1].choices
    options = " ".join(flags_of(arguments.PROFILE) - {"-o", "--widget"})
    assert {name: flags_in(usage.replace("OPTIONS", options)) for name, usage in usages} == {
        name: flags_of(parser) for name, parser in commands.items()
    }


def test_all_other_modules_are_private():
    modules = (path for path in (ROOT / "profmagic").iterdir() if path.name != "py.typed")
    assert [path.name for path in modules if not path.name.startswith("_")] == []
