"""Starts real kernels by forking a process that has imported torch, which saves seconds for each.

For each line of input, `[folder, arguments]` in JSON, it prints a new kernel's process id.
"""

import gc
import json
import os
import signal
import sys

import pandas  # noqa: F401
import torch._dynamo  # noqa: F401  # Making an optimizer would import it.
from ipykernel.kernelapp import launch_new_instance

del sys.path[0]  # This folder.
gc.freeze()
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for request in sys.stdin:
    if kernel := os.fork():
        print(kernel, flush=True)
        continue
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    folder, sys.argv[1:] = json.loads(request)
    os.chdir(folder)
    launch_new_instance()
    break
