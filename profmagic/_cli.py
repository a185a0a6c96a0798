"""The command line. Exit codes: 0 success, 1 a failed check, 2 bad input, or else a script's."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import json
import os
import sys
from contextlib import suppress
from typing import Any

import profmagic
from profmagic._api import flags
from profmagic._errors import OptionError, ProfileError

_INTERRUPTED = 130


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if "script" in arguments:  # The script must find the process as Python leaves it.
        return _run(arguments)
    # Imports make many objects and no garbage, so collecting often, or at the exit, only costs.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        code = int(arguments.run(arguments) or 0)
        sys.stdout.flush()
    except ProfileError as error:
        print(f"profmagic: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return code


class _Parser(argparse.ArgumentParser):
    def parse_known_args(self, *given: Any, **named: Any) -> Any:
        """A command's own parser complains, since only it knows what may have been meant."""
        arguments, unknown = super().parse_known_args(*given, **named)
        if unknown:
            self.error(flags.with_suggestion(f"unrecognized arguments: {' '.join(unknown)}", self))
        return arguments, unknown


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="profmagic", description="Record scripts, and read runs and traces.")
    parser.add_argument("--version", action="version", version=profmagic.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: object, help: str, opens: bool = False) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=help, description=help)
        added.set_defaults(run=run)
        if opens:
            added.add_argument(
                "path", help="a run folder or name, a trace file, or a folder of them"
            )
            added.add_argument("--rank", type=int, help="in a folder of ranks; default: the lowest")
        return added

    run = command("run", _run, "run a script or module under the profiler")
    run.usage = "profmagic run [options] (SCRIPT | -m MODULE) [ARGS]"
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    run.add_argument("script", nargs=argparse.REMAINDER, help="a .py file, and its arguments")
    run.add_argument("--quiet", action="store_true", help="print no summary")
    flags.add_recording_options(run)
    summary = command("summary", _summary, "print the main figures and findings", opens=True)
    summary.add_argument("--json", action="store_true", help="print them as JSON")
    report = command("report", _report, "write a report or a converted trace", opens=True)
    report.add_argument(
        "-o", dest="file", required=True, help="ends in .html, .ipynb, .json, .json.gz or .csv"
    )
    report.add_argument("--overwrite", action="store_true", help="replace a notebook of yours")
    compare = command("compare", _compare, "compare B against A")
    compare.add_argument("a", metavar="A", help="a run folder or name, or a trace")
    compare.add_argument("b", metavar="B")
    compare.add_argument("--by", default="auto", metavar="WHAT", help="auto, step, sample or cell")
    compare.add_argument(
        "--fail-if-slower",
        type=_percent,
        metavar="PERCENT",
        help="exit with 1 if B is slower by more than this, and noise cannot explain it",
    )
    runs = command("runs", _runs, "list the stored runs")
    runs.add_argument("dir", nargs="?", help="default: every folder used from here")
    doctor = command("doctor", _doctor, "check recording and storing, or diagnose a path")
    doctor.add_argument("path", nargs="?")
    return parser


def _percent(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) < float("inf"):
            return value
    raise argparse.ArgumentTypeError(f"expected a percentage such as 5, not {text!r}")


def _run(arguments: argparse.Namespace) -> int:
    from profmagic._capture.options import checked_options
    from profmagic._scripts.numpy_threads import load_numpy_for

    given = {key: value for key, value in vars(arguments).items() if value is not None}
    module, script, is_quiet = given.pop("module", None), given.pop("script"), given.pop("quiet")
    words = ["-m", *module, *script] if module else script[script[:1] == ["--"] :]
    del given["run"]
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # It is the folder of this command, and the script's takes its place.
    try:
        if not words:
            raise OptionError("There is nothing to run. Name a script, or a module after -m.")
        load_numpy_for(words)
        from profmagic._scripts.running import prepare_with_summary  # This imports NumPy.

        run = prepare_with_summary(words, checked_options(**given), is_quiet)
    except ProfileError as error:
        print(f"profmagic: {error}", file=sys.stderr)
        return 2
    run()
    return 0


def _summary(arguments: argparse.Namespace) -> None:
    profile = profmagic.load(arguments.path, arguments.rank)
    print(json.dumps(profile.summary(), indent=1) if arguments.json else profile)


def _report(arguments: argparse.Namespace) -> None:
    print(
        profmagic.load(arguments.path, arguments.rank).export(arguments.file, arguments.overwrite)
    )


def _compare(arguments: argparse.Namespace) -> bool:
    comparison = profmagic.compare(arguments.a, arguments.b, arguments.by)
    if (most := arguments.fail_if_slower) is not None and comparison.ratio is None:
        raise ProfileError("One of the two has no step time to check. Run `doctor` on each.")
    print(comparison)
    is_slower = most is not None and comparison.verdict == "slower"
    return is_slower and (comparison.ratio or 0) > 1 + most / 100


def _runs(arguments: argparse.Namespace) -> None:
    from profmagic._api import loading

    print(loading.runs_as_text(arguments.dir))


def _doctor(arguments: argparse.Namespace) -> int:
    from profmagic._api import doctor

    checks = doctor.checks(arguments.path)
    print(doctor.as_text(checks))
    return any(check.verdict == "FAIL" for check in checks)
