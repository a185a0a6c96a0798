"""Runs at the start of every Python that a profiled cell or script starts.

That Python may be old, and may lack profmagic, so this uses only the standard library. A script
that looks as if it runs a model is started again under `launch.py`. Any other program runs as it
is, and is recorded only if it comes to use a torch model.
"""

import os
import sys

TYPE_CHECKING = False  # `typing` is slow to import.
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
FRAMEWORKS = (
    *("accelerate", "diffusers", "equinox", "fastai", "flax", "jax", "keras", "lightning"),
    *("paddle", "peft", "pytorch_lightning", "sentence_transformers", "stable_baselines3"),
    *("timm", "torch", "torchvision", "transformers", "trl", "ultralytics"),
)
# A script with none of these, in any case, only prepares data or checks the machine.
SIGNS_OF_A_MODEL = (
    *("backward", "_grad", "grad(", "optim", "train(", "trainer", "fit(", "learn(", "learner"),
    *("model(", "model.", "model,", "model =", "nn.", "import nn", "forward", "eval(", "dist."),
    *("generate(", "predict", "pipeline", "infer", "encode(", "jit", "compile(", "step("),
    *(" @ ", "mm(", "matmul", "dot(", "einsum", "conv1d", "conv2d", "conv3d", "attention("),
)
# A script that was put in the background may start just after its cell has ended.
GRACE_S = 60
MOST_FILES = 20


def their_python_path() -> "list[str]":
    """As it would be without us. Our folder with a slash at its end stands for an empty value."""
    listed = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    theirs = ["" if each == HERE + os.sep else each for each in listed if each != HERE]
    return [] if theirs == [""] else theirs


def restore_the_path() -> None:
    """An empty entry means the working folder, as after `PYTHONPATH=$PYTHONPATH:lib`."""
    listed = {os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    theirs = list(dict.fromkeys(map(os.path.abspath, their_python_path())))
    at = next((at for at, each in enumerate(sys.path) if each in listed), 0)
    sys.path[at:] = theirs + [each for each in sys.path[at:] if each not in {*listed, *theirs}]


def run_the_existing_sitecustomize() -> None:
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def read_job() -> "dict[str, Any]":
    import json

    return dict(json.loads(os.environ["PROFMAGIC_JOB"]))


def command() -> "list[str]":
    return getattr(sys, "orig_argv", [sys.executable] + sys.argv)


def tell(state: str, detail: str) -> None:
    import json

    words = " ".join([os.path.basename(sys.executable)] + command()[1:])
    try:
        with open(os.path.join(read_job()["mailbox"], "%d.message" % os.getpid()), "w") as file:
            json.dump([os.getpid(), words, state, detail], file)
    except OSError:
        pass


def has_our_profmagic() -> bool:
    from importlib.util import find_spec

    spec = sys.version_info >= (3, 10) and find_spec("profmagic")
    if spec and spec.origin:
        with open(os.path.join(os.path.dirname(spec.origin), "_version.py")) as file:
            if '"%s"' % read_job()["version"] in file.read():
                return True
    tell("lacks-profmagic", sys.executable)
    return False


def parts_of_the_command() -> "tuple[list[str], list[str]]":
    """Python with its own flags; and SCRIPT ARGS, or -m MODULE ARGS."""
    words = command()
    at = len(words) - len(sys.argv)
    if sys.argv[0] != "-m":
        return words[:at], words[at:]
    # Flags may be run together, as in `-um train` and `-umtrain`.
    is_joined = words[at].startswith("-")
    at -= not is_joined
    flags, _, module = words[at].partition("m")
    return words[:at] + [flags] * (flags != "-"), ["-m", module or words[at + 1]] + sys.argv[1:]


def users_folders() -> "list[str]":
    """Where Python looks for modules, apart from a script's folder and installed packages."""
    return [""] + [each for each in their_python_path() if "-packages" not in each]


def users_script() -> "str | None":
    """The file that this Python is about to run, unless it belongs to an installed package."""
    paths = [sys.argv[0]]
    if sys.argv[0] == "-m":
        module = parts_of_the_command()[1][1].replace(".", os.sep)
        files = os.path.join(module, "__main__.py"), module + ".py"
        paths = [os.path.join(folder, each) for folder in users_folders() for each in files]
    path = next(filter(os.path.isfile, paths), "")
    is_installed = "-packages" + os.sep in os.path.abspath(path)
    return path if path.endswith(".py") and not is_installed else None


def imported_by(text: str) -> "list[str]":
    """Parsing would take too long, and so would importing `re`.

    For `from a import b`, both a and a.b may be modules.
    """
    found, pieces = [], text.replace(";", "\n").split("import ")
    for at, after in enumerate(pieces[1:]):
        line = pieces[at].rpartition("\n")[2]
        words = line.rpartition(":")[2].split()
        if "#" not in line and (not words or (len(words) == 2 and words[0] == "from")):
            package = words[1].lstrip(".") if words else ""
            listed = after[1:].partition(")")[0] if after[:1] == "(" else after.partition("\n")[0]
            for name in (each.split()[0] for each in listed.split(",") if each.strip()):
                found += [package, package + "." + name] if package else [name]
    return found


def may_run_a_model(script: str) -> bool:
    """By its own text, and that of the user's files that it imports."""
    files, has_a_framework, has_a_sign = [script], False, False
    for path in files:
        with open(path, encoding="latin-1") as file:
            text = file.read()
        names = imported_by(text) if "import" in text else []
        if "profmagic" in names and "profile(" in text:
            return False  # It records itself.
        has_a_framework |= any(name.split(".")[0] in FRAMEWORKS for name in names)
        has_a_sign |= any(map(text.lower().__contains__, SIGNS_OF_A_MODEL))
        if has_a_framework and has_a_sign:
            return True
        for name in names:
            for folder in {os.path.dirname(path), os.path.dirname(script), *users_folders()}:
                stem = os.path.join(folder, *name.split("."))
                for each in (stem + ".py", os.path.join(stem, "__init__.py")):
                    if len(files) < MOST_FILES and each not in files and os.path.isfile(each):
                        files.append(each)
    return has_a_framework and len(files) == MOST_FILES


def is_open(job: "dict[str, Any]") -> bool:
    import time

    if job["is_below_a_script"] or os.path.isdir(job["mailbox"]):
        return True
    return time.time() - os.path.getmtime(os.path.join(job["folder"], "run.json")) < GRACE_S


def start_again_under_the_launcher() -> None:
    import json

    python, script = parts_of_the_command()
    tell("recording", "")
    launcher = [os.path.join(HERE, "launch.py"), json.dumps(command())]
    os.execv(sys.executable, python + launcher + script)


class TorchWatch:
    """Sees torch being imported, and leaves that to the other finders."""

    def __init__(self, is_a_script: bool) -> None:
        self._must_explain = is_a_script

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if self._must_explain and name in FRAMEWORKS:
            self._must_explain = False
            tell("no-model", name)
        if name != "torch":
            return None
        from importlib.util import find_spec

        sys.meta_path.remove(self)
        try:
            if has_our_profmagic():
                from profmagic._scripts.late import await_torch

                await_torch()
        except Exception as error:
            tell("failed", repr(error))
        return find_spec(name)  # The finders have changed, so the search begins anew.


def join_the_job() -> None:
    if os.environ.pop("PROFMAGIC_RUNS_PLAIN", None) or sys.argv[0].startswith(HERE):
        return
    # Windows cannot replace a process, and `python -i` must keep its script's variables.
    script = os.name == "posix" and not sys.flags.inspect and users_script()
    if not (script and may_run_a_model(script)):
        sys.meta_path.insert(0, TorchWatch(bool(script)))
    elif is_open(read_job()) and has_our_profmagic():
        start_again_under_the_launcher()


try:
    restore_the_path()
    run_the_existing_sitecustomize()
finally:
    try:
        join_the_job()
    except Exception:  # Nothing here is worth a message in the program's own output.
        pass
