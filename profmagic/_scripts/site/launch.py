"""`python [FLAGS] launch.py N SCRIPT [ARGS]` records the script as a part of the inherited job.

N is where the script, or -m, stood in the original command.
"""

import os
import sys

at, words = int(sys.argv[1]), sys.argv[2:]
sys.orig_argv[at:] = words
if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

try:
    from profmagic._scripts.running import prepare_as_a_member

    run = prepare_as_a_member(words)
except Exception as error:  # Such as a syntax error, or a missing dependency. Python does the rest.
    from contextlib import suppress

    with suppress(Exception):
        from profmagic._scripts.late import tell_of_failure

        tell_of_failure(error)
    os.environ["PROFMAGIC_RUNS_PLAIN"] = "1"
    os.execv(sys.executable, sys.orig_argv)
run()
