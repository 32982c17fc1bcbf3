"""What runs inside a program's own process."""

import pickle
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

DKMEANS = str(Path(sys.executable).with_name("dkmeans"))
_limit = 0


def best_time(action, repeats=5, patience=1.5):
    """The shortest time of `action()` and its last value. It is repeated only until `patience` seconds are spent."""
    taken = []
    while not taken or (len(taken) < repeats and sum(taken) < patience):
        signal.alarm(_limit)  # Its default action ends the process, even inside compiled code.
        began = time.perf_counter()
        value = action()
        taken.append(time.perf_counter() - began)
    signal.alarm(_limit)
    return min(taken), value


def run_command(command, repeats=1, patience=6):
    """Time a whole process. `peak` is the resident memory, in bytes, of the largest process that it involved."""
    words = [str(word) for word in command]
    taken, done = best_time(lambda: subprocess.run(words, capture_output=True, text=True), repeats, patience)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} ended with code {done.returncode}:\n{done.stderr}")
    return {"seconds": taken, "peak": peak_memory(resource.RUSAGE_CHILDREN), "out": done.stdout, "err": done.stderr}


def peak_memory(who=resource.RUSAGE_SELF):
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def serve():
    """Make the call that the session sent, and leave its value in the file that it named."""
    global _limit
    _limit, answer, function, arguments = pickle.load(sys.stdin.buffer)
    signal.alarm(_limit)
    answer.write_bytes(pickle.dumps(function(*arguments)))
