"""Runs random graphs through crashes, pauses, edits, forks, copies and pruning. All of it follows from a seed.

    python tests/simulation/simulate.py --seconds 60     new seeds, for that long
    python tests/simulation/simulate.py --seeds 0:20000  a range
    python tests/simulation/simulate.py --seeds 123      replay one, and say what happens

It checks that the result is that of an undisturbed run, that stored work is not done again, that an answer
is used with the results that its question showed, that nothing of a dead attempt shows, and that history
never changes. One seed in four adds leases, recovery and deadlines: see service.py. One in eight adds
tasks with Commands: see detours.py.
"""

import argparse
import itertools
import random
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from simulation.detours import Detours
from simulation.programs import Violation
from simulation.service import Service
from simulation.thread import Simulation


def simulate(seed, say=lambda *_: None):
    """Raises if the seed finds a fault."""
    kind = Service if seed % 4 == 3 else Detours if seed % 8 == 6 else Simulation
    calm, disturbed = Simulation(seed, 0), kind(seed, random.Random(seed).randint(1, 8), say)
    say(disturbed.plan, f"checkpoint_every={disturbed.every}")
    for turn in range(2 if "persistent=True" in repr(calm.plan) or seed % 4 == 0 else 1):
        expected, found = calm.turn(turn), disturbed.turn(turn)
        disturbed.check_history()
        if found != expected:
            raise Violation(f"Turn {turn} gave\n{found}\nwhere an undisturbed run gives\n{expected}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    parser.add_argument("--seeds", help="one seed, or FIRST:STOP; by default they start at a random one")
    options = parser.parse_args()
    first, _, stop = (options.seeds or f"{random.randrange(10**9)}:{10**10}").partition(":")
    seeds, deadline, count = range(int(first), int(stop or int(first) + 1)), time.monotonic() + options.seconds, 0
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, seeds):
        try:
            simulate(seed, print) if len(seeds) == 1 else simulate(seed)
        except BaseException:
            print(f"Seed {seed} failed. To replay it: python tests/simulation/simulate.py --seeds {seed}", flush=True)
            raise
        count += 1
    print(f"{count} seeds from {first} found no fault")


if __name__ == "__main__":
    main()
