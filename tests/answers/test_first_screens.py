"""The first screen of each public recording, as it was last read and found true.

PROFMAGIC_TEST_REWRITE=1 writes them anew. Read the difference before you commit it.
"""

import os
from pathlib import Path

import pytest
from support import RECORDINGS, recording

import profmagic

SCREENS = sorted(Path(__file__).with_name("first_screens").glob("*/*.txt"))


@pytest.mark.parametrize("screen", SCREENS, ids=lambda path: path.stem)
def test_the_first_screen(screen):
    profile = profmagic.load(recording(screen.stem, screen.parent.name))
    text = repr(profile).replace(os.path.abspath(RECORDINGS), "…") + "\n"  # noqa: PTH100
    if os.environ.get("PROFMAGIC_TEST_REWRITE"):
        screen.write_text(text, encoding="utf-8")
    assert text == screen.read_text(encoding="utf-8")
    whole_us = profile._report.digest.breakdown["duration_us"].max(initial=0)
    assert all(0 <= (each.saving_us or 0) < whole_us for each in profile.findings if whole_us)
