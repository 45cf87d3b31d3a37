import argparse
import contextlib
import ctypes
import faulthandler
import hashlib
import io
import os
import signal
import traceback

import numpy as np
from PIL.Image import Image

from dlstore import Error, _core
from dlstore.cli import verify
from dlstore.values.nested import map_deeply
from tests.store.helpers import assert_same, run_python

SHORT_TRANSFER, KILL = -1, -2


def noise(seed, *shape):
    """Unlike NumPy's generators, this will never change."""
    data = hashlib.shake_128(str(seed).encode()).digest(int(np.prod(shape)))
    return np.frombuffer(data, np.uint8).reshape(shape).copy()


def labelled(values):
    return [{"x": value, "label": label} for label, value in enumerate(values)]


def comparable(value):
    return map_deeply(value, Image, lambda image: (image.mode, image.size, image.tobytes()))


def assert_same_values(actual, expected):
    assert_same(comparable(actual), comparable(expected))


def isolated(function, *arguments, **environment):
    """Calls a test module's function in a new interpreter. Arguments arrive as text."""
    name = function.__name__
    program = f"import sys; from {function.__module__} import {name}; {name}(*sys.argv[1:])"
    return run_python(program, *arguments, OPENBLAS_NUM_THREADS="1", **environment)


def in_child(function, *arguments):
    """Starts a call in a forked child, which an alarm ends should it hang."""
    if child := os.fork():
        return child
    try:
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(150)
        function(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def is_intact(path):
    """The verdict of `dlstore verify`."""
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            return verify.run(argparse.Namespace(store=str(path))) == 0
        except Error:
            return False


class Faults:
    """Puts tests/c/fault_hook.c at the seam of the extension, for the life of the process."""

    def __init__(self, library, unsupported=""):
        library = ctypes.CDLL(library)
        self.step = library.hook
        self._countdown = ctypes.c_long.in_dll(library, "countdown")
        self._fault = ctypes.c_long.in_dll(library, "fault")
        (ctypes.c_char * 32).in_dll(library, "unsupported").value = unsupported.encode()
        self.disarm()
        seam = ctypes.c_void_p.in_dll(ctypes.CDLL(_core.__file__), "dls_sys_fault")
        seam.value = ctypes.cast(library.hook, ctypes.c_void_p).value

    def arm(self, fault, nth):
        self._fault.value, self._countdown.value = fault, nth

    def spare(self, function):
        """Calls a function without counting its steps."""
        countdown, self._countdown.value = self._countdown.value, -1
        result = function()
        self._countdown.value = countdown
        return result

    def disarm(self):
        """Returns whether the fault has struck."""
        has_struck, self._countdown.value = self._countdown.value < 0, -1
        return has_struck
