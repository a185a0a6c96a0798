"""The manual's examples run, its links lead somewhere, and it lists what the code offers."""

import re

import pytest
from support import ROOT, Kernel

import profmagic
from profmagic._analysis.findings import catalogue
from profmagic._magics import arguments

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What the examples take for granted.
GIVEN = """
import torch
from torch import nn
import profmagic
model, loss_fn = nn.Linear(64, 4), nn.MSELoss()
opt, x = torch.optim.SGD(model.parameters(), lr=0.01), torch.ones(64, 64)
loader = [(x, torch.ones(64, 4))] * 12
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
    first_cells = re.findall(r"^\| (`.*?) \|", text_of(ROOT / "docs" / "findings.md"), re.M)
    listed = re.findall(r"`([^`]+)`", " ".join(first_cells))
    assert sorted(listed) == sorted({id for id, _ in catalogue.ENTRIES})


def test_the_reference_has_every_public_name_and_option():
    reference = text_of(ROOT / "docs" / "reference.md")
    members = [name for name in dir(profmagic.Profile) if not name.startswith("_")]
    options = [each for action in arguments.PROFILE._actions for each in action.option_strings]
    assert [
        each for each in (*profmagic.__all__, *members, *options) if each not in reference
    ] == []


def test_all_other_modules_are_private():
    modules = (path for path in (ROOT / "profmagic").iterdir() if path.name != "py.typed")
    assert [path.name for path in modules if not path.name.startswith("_")] == []
