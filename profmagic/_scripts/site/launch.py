"""`python launch.py COMMAND SCRIPT [ARGS]` records the script as a part of the inherited job.

COMMAND is the original one, as JSON.
"""

import json
import os
import sys

sys.orig_argv[:], words = json.loads(sys.argv[1]), sys.argv[2:]
if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

try:
    from profmagic._scripts.numpy_threads import load_numpy_for

    load_numpy_for(words)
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
