"""Prints the seconds that each of 100 warm commands takes in the sandbox `t`."""

import time

from dynocap import Sandbox

with Sandbox.connect("t") as box:
    for run in range(101):
        began = time.perf_counter()
        assert box.exec(["true"]).exit_code == 0
        if run:
            print(time.perf_counter() - began)
