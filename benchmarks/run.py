"""Run the benchmarks: `python benchmarks/run.py`, or one of them, as in `run.py analysis`."""

import importlib
import subprocess
import sys

import peers

NAMES = [
    "analysis",
    "accuracy",
    "planning",
    "stopping",
    "models",
    "segments",
    "learning",
    "impact",
    "reading",
    "windows",
    "quantiles",
    "overview",
    "scaling",
]

if __name__ == "__main__":
    peers.install()
    if len(sys.argv) == 2:
        module = importlib.import_module(sys.argv[1])
        print(f"\n== {module.__doc__.splitlines()[0]}", flush=True)
        module.run()
    else:
        # A process each, since the peak memory of one would count in the next one's.
        for name in sys.argv[1:] or NAMES:
            subprocess.run([sys.executable, __file__, name], check=True)
