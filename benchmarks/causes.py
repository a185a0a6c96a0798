"""Whether the first finding names a planted cause: python benchmarks/causes.py [-v] [NAME ...]

Each file in `workloads` is a small notebook, which runs in a fresh kernel twice: as it is, and as
its healthy twin. Comments say the rest, and are removed first, so that profmagic cannot read them.

    # Answer: ID or ID     the findings that name the cause
    # %%                   starts a cell. The last one is profiled
    # %% NAME.py           starts a file of the user's
    CODE  # blame          a line that the finding may point at
    CODE  # planted        a line that the twin lacks. It can be both: `# planted, blame`
    # twin: CODE           a line that only the twin has

A workload whose libraries are not installed is skipped. Set PROFMAGIC_DIR to keep the runs.
"""

import argparse
import json
import os
import re
import tempfile
from importlib.util import find_spec
from pathlib import Path

from figures import finish, report
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

WORKLOADS = Path(__file__).parent / "workloads"
MARKS = re.compile(r"  # (planted|blame|planted, blame)$", re.M)
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "JAX_PLATFORMS": "cpu",
    "KERAS_BACKEND": "torch",
    "KINETO_LOG_LEVEL": "6",
    "OMP_NUM_THREADS": "1",
}


def sections(text):
    """The title and code of each cell or file."""
    parts = re.split(r"^# %% ?(.*)\n", text, flags=re.M)[1:]
    return list(zip(parts[::2], parts[1::2], strict=True))


def planted(text):
    return re.sub(r"^ *# twin: .*\n", "", text, flags=re.M)


def twin(text):
    return re.sub(r"^.*  # planted.*\n", "", text, flags=re.M).replace("# twin: ", "")


def missing_libraries(text):
    imported = set(re.findall(r"^(?:import|from) (\w+)", text, flags=re.M))
    own = {Path(title).stem for title, _ in sections(text)}
    return sorted(name for name in imported - own if not find_spec(name))


def summary_of(name, text):
    with tempfile.TemporaryDirectory() as folder:
        cells = ["%load_ext profmagic"]
        for title, code in sections(MARKS.sub("", text)):
            if title:
                Path(folder, title).write_text(code)
            else:
                cells.append(code)
        cells[-1] = f"%%profile -o profiled --name {name}\n{cells[-1]}"
        cells.append("import json; json.dump(profiled.summary(), open('summary.json', 'w'))")
        notebook = new_notebook(cells=[new_code_cell(code) for code in cells])
        NotebookClient(notebook, timeout=120, resources={"metadata": {"path": folder}}).execute()
        return json.loads(Path(folder, "summary.json").read_text())


def names_the_cause(finding, text):
    ids = re.search(r"^# Answer: (.*)", text, flags=re.M)[1].split(" or ")
    lines = [MARKS.sub("", line).strip() for line in text.splitlines() if line.endswith("blame")]
    where = finding["where"]
    return finding["id"] in ids and where is not None and where["source"].strip() in lines


def show(name, is_right, summary, is_verbose):
    findings, seconds = summary["findings"], summary["cell"]["wall_us"] / 1e6
    print(f"{'right' if is_right else 'WRONG':<7}{name}, {seconds:.1f} s", flush=True)
    for each in findings if is_verbose or not is_right else []:
        source = each["where"]["source"].strip() if each["where"] else "no line"
        print(f"         {each['severity']} {each['id']}: {each['title']} [{source}]", flush=True)
        if is_verbose:
            print(f"           {each['evidence']}\n           {each['fix']}", flush=True)


def try_both(name, text, is_verbose):
    """Whether the cause was named, and whether the twin was left in peace."""
    summary = summary_of(name, planted(text))
    is_named = any(names_the_cause(first, text) for first in summary["findings"][:1])
    show(name, is_named, summary, is_verbose)
    summary = summary_of(f"{name}_twin", twin(text))
    is_quiet = all(each["severity"] == "info" for each in summary["findings"])
    show(f"{name}'s twin", is_quiet, summary, is_verbose)
    return is_named, is_quiet


if __name__ == "__main__":
    texts = {path.stem: path.read_text() for path in sorted(WORKLOADS.glob("*.py"))}
    parser = argparse.ArgumentParser(description="Runs the workloads, or those that are named.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(texts))
    parser.add_argument("-v", "--verbose", action="store_true", help="print every finding in full")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(texts):
        parser.error(f"there is no workload called {', '.join(sorted(unknown))}")

    os.environ.update(ENVIRONMENT)
    results = []
    for name in arguments.names or texts:
        if missing := missing_libraries(texts[name]):
            print(f"{'skip':<7}{name} needs {', '.join(missing)}", flush=True)
        else:
            results.append(try_both(name, texts[name], arguments.verbose))
    total, named = len(results), sum(is_named for is_named, _ in results)
    report("causes not named first", total - named, total // 10, f"{named} of {total} were")
    report("twins with a warning", sum(not is_quiet for _, is_quiet in results), 0, f"of {total}")
    finish()
