"""How the scripts time themselves. Each prints its figures as a last line of JSON."""

import json
import os
import time


def time_call(function):
    """Seconds by the clock and by CPU, that of child processes included."""
    started, cpu_before = time.perf_counter(), _cpu_seconds()
    function()
    seconds, cpu_seconds = time.perf_counter() - started, _cpu_seconds() - cpu_before
    print(json.dumps({"seconds": seconds, "cpu_seconds": cpu_seconds}))


def _cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
