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


def time_epochs(batches, once=False):
    """Samples a second: in the first epoch, and in the best of the later ones.

    An epoch of small images takes milliseconds, so two of them would measure mostly chance. They
    go on for two seconds at least.
    """
    first, later = _epoch_rate(batches), []
    started = time.perf_counter()
    while not once and (len(later) < 2 or time.perf_counter() - started < 2):
        later.append(_epoch_rate(batches))
    print(json.dumps({"first": first, "best": max(later, default=None)}))


def _epoch_rate(batches):
    started = time.perf_counter()
    count = sum(len(images) for images, _ in batches)
    return count / (time.perf_counter() - started)
