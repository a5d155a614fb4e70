"""Fuzzes the reading of stored threads with atheris.

    python tests/fuzz/fuzz.py FOLDER [-max_total_time=SECONDS, or any other option of libFuzzer]

FOLDER keeps the corpus, and in ``findings`` one script and traceback for each place that failed. To see one again, pass
its bytes to ``damage.play``. The exit status is 1 if this run met any.
"""

import os
import random
import resource
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])
with atheris.instrument_imports(include=["stepgraph", "stepgraph_plugins"], enable_loader_override=False):
    from fuzz import damage, subjects

    subjects.subjects(), subjects.encoded_values()  # these import the plugins

MOST_SECONDS = 3
"""Of processor time, for one script."""
MOST_MEMORY = 2**30
"""Beyond what the process has at its start."""


class TooSlow(BaseException):
    """Not an Exception, so that no reader can take it for damage."""


def too_slow(*_):
    raise TooSlow


def fuzz(folder, options):
    corpus, findings, met = folder / "corpus", folder / "findings", set()
    for made in (corpus, findings):
        made.mkdir(parents=True, exist_ok=True)
    for seed in range(300):
        (corpus / f"seed-{seed}").write_bytes(random.Random(seed).randbytes(48))
    seconds = next((int(one.partition("=")[2]) for one in options if one.startswith("-max_total_time=")), 60)
    end = time.monotonic() + seconds

    def try_one(data):
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            damage.play(data)
        except (Exception, TooSlow) as error:
            signal.setitimer(signal.ITIMER_PROF, 0)
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (name := f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}") not in met:
                met.add(name)
                (findings / name).write_bytes(data)
                (findings / f"{name}.txt").write_text(traceback.format_exc(), errors="backslashreplace")
                print("FINDING", name, flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if time.monotonic() > end:  # libFuzzer's own exit would not tell of the findings
            print(f"{len(met)} findings in {time.process_time() / 60:.1f} minutes of processor time", flush=True)
            os._exit(bool(met))

    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, too_slow)
    most = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + MOST_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    defaults = ["-max_len=160", "-len_control=0", "-timeout=900", f"-artifact_prefix={findings}/"]
    atheris.Setup([sys.argv[0], str(corpus), *defaults, *options, "-max_total_time=0"], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    fuzz(Path(sys.argv[1]), sys.argv[2:])
