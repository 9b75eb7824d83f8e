"""Timing that is fair to both sides of a ratio."""

import os
import subprocess
import time

import peers


def cpu():
    """A clock of the CPU time of this process, and of its children that have ended."""
    return time.process_time() + os.times().children_user + os.times().children_system


def seconds(*works, rounds=7, clock=time.perf_counter):
    """The best time of each piece of work. They take turns, so that a busy spell hits all alike."""
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for index, work in enumerate(works):
            start = clock()
            work()
            best[index] = min(best[index], clock() - start)
    return best


def compare(work, ours, theirs, against, target=None, rounds=7):
    """Report two pieces of work by the clock, and then by CPU time."""
    report(work, *seconds(ours, theirs, rounds=rounds), against, target)
    report("  in CPU time", *seconds(ours, theirs, rounds=rounds, clock=cpu), against)


def process(*command):
    """Work that runs a whole process, which can import the peers."""
    environment = os.environ | {"PYTHONPATH": str(peers.FOLDER)}
    return lambda: subprocess.run(command, check=True, capture_output=True, env=environment)


def report(work, ours, theirs, against, target=None):
    print(
        f"{work:<58}{duration(ours):>10} against {duration(theirs):>9} {against:<22}"
        f"{theirs / ours:>9,.2f}x" + (f"  (target {target:,}x)" if target else "")
    )


def duration(value):
    if value < 1e-3:
        return f"{value * 1e6:.3g} us"
    return f"{value * 1e3:.3g} ms" if value < 1 else f"{value:.3g} s"
