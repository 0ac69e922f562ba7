"""Gives a process a wrong wall clock. Envoy hangs at start under libfaketime, so this replaces the one call itself."""

import subprocess
from pathlib import Path

_SOURCE = """
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock == CLOCK_REALTIME) time->tv_sec += SKEW;
    return result;
}
"""


def skewed_clock(directory: Path, seconds: int) -> dict[str, str]:
    """Returns the variables to set."""
    library = directory / f"clock{seconds:+}.so"
    argv = ["cc", "-shared", "-fPIC", f"-DSKEW={seconds}", "-x", "c", "-o", str(library), "-"]
    subprocess.run(argv, input=_SOURCE, text=True, check=True)
    return {"LD_PRELOAD": str(library)}
