"""Names for the files that people take for traces."""

from __future__ import annotations

import re

from profmagic._readers.unpack import Source, Start

_RECORD = "Record with %%profile, or with torch.profiler's export_chrome_trace()."
_FOLDER = "Open the folder that it is in, or its kernel_details.csv or op_summary."

# Each pattern is tried on the start of a file that has no trace events.
_KINDS = (
    (
        rb"\Aversion https://git-lfs",
        "a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.",
    ),
    (
        rb"\A\.{0,2}/?\.?(git/)?annex/objects/",
        "a git-annex pointer, not the file itself. Run `git annex get` on it.",
    ),
    (
        rb"(?i)\A\s*(<!--.*?-->\s*)*<(!doctype html|html|head|body)",
        "a saved web page (HTML), not a trace. Download the raw file that the page is about.",
    ),
    (
        rb"\A.{0,64}brain\.Event",
        "a TensorBoard event file, which holds scalars and no timeline. "
        "The profiler's files are named *.pt.trace.json.",
    ),
    (
        rb'\A\s*\{.*"nodes"\s*:\s*\[',
        f"a PyTorch execution trace (a graph of operators with no times). {_RECORD}",
    ),
    (
        rb'\A\s*\{.*("nbformat"\s*:|"cells"\s*:\s*\[)',
        "a Jupyter notebook, not a trace. Open the run folder that its output names.",
    ),
    (
        rb"\A\s*\[\s*\[\s*-?\d",
        f"a table of numbers, such as export_memory_timeline() writes, not a trace. {_RECORD}",
    ),
    (
        rb"\A\x80[\x02-\x05]",
        f"a Python pickle, but no CUDA memory snapshot, and was not loaded. {_RECORD}",
    ),
    (
        rb"\A\n\x05\d\.\d\.\d[\x10\x1a]",
        "a PaddlePaddle profile in its protobuf form, which is not read (Paddle 3 cannot load it "
        "either). Open a *.paddle_trace.json instead: export with format='json', or use %%profile.",
    ),
    (rb"\ASQLite format 3.*StepTraceTime", f"Ascend's analysis.db, which has no events. {_FOLDER}"),
    (
        rb"\A[^\n]*(Core Type|API Name|\([KM]B\)|Call Stack|Bubble),",
        f"an Ascend side table. {_FOLDER}",
    ),
    (rb"\ASQLite format 3", f"an SQLite database, such as Nsight Systems exports. {_RECORD}"),
    (rb"\ANVIDIA Tegra Profiler", "an Nsight Systems report. Open it in Nsight Systems."),
    (rb"\A.{257}ustar", "a tar archive. Unpack it and open the folder."),
    (rb"\APK\x03\x04", "a zip archive inside another archive. Unpack it first."),
    (
        rb"\A(BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!)",
        "compressed with bzip2, xz, 7-Zip or RAR. Unpack it first; gzip, Zstandard and zip "
        "open as they are.",
    ),
    (rb'\A\s*\{\s*"schemaVersion"', "a trace that is cut off before its events. Copy it again."),
    (rb"\A\s*\Z", "empty: the export failed or has not finished. Record again."),
    (rb"\A\s*\{", f'JSON without a "traceEvents" list, so not a trace. {_RECORD}'),
    (rb"\A\s*\[", f"a list of something other than trace events. {_RECORD}"),
)


def describe(source: Source) -> str:
    """What the file is instead of a trace, and what to do, worded to follow its path."""
    start = Start(source)
    for pattern, kind in _KINDS:
        if any(re.search(pattern, each[:65536], re.DOTALL) for each in (start.data, start.text)):
            return f"is {kind}"
    first = start.data[:24]
    return f"is not a trace: it begins with {first!r} where JSON was expected. {_RECORD}"
