"""The wheel's console scripts. Outside the package, whose import would load NumPy first."""

import os
import signal
import sys


def execute_program(name: str) -> None:
    """Replaces this process with the wheel's program `name`, and undoes Python's start-up."""
    # Python ignores these signals, which the program would inherit.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # In the C locale Python adds LC_CTYPE to os.environ; this file has the original variables.
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    environment = {variable: value for variable, _, value in entries if variable}
    path = os.path.join(os.path.dirname(__file__), "pinbell", "bin", name)
    os.execve(path, [name, *sys.argv[1:]], environment)


def run_pinbell() -> None:
    execute_program("pinbell")


def run_launch() -> None:
    execute_program("pinbell-launch")


def run_copybw() -> None:
    execute_program("pinbell_copybw")


def run_copylat() -> None:
    execute_program("pinbell_copylat")


def run_sanity() -> None:
    execute_program("pinbell_sanity")
