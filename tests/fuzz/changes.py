"""Random changes to bytes and documents, and a search for the errors that they must not cause."""

import random
import re
import resource
import signal
import traceback
import warnings

EDGES = [0, 1, 2, 15, 16, 17, 0x7F, 0x80, 0xFF, 4096, 1 << 31, (1 << 47) - 1, 1 << 62, 2**64 - 1]
ODDITIES = [
    None,
    -1,
    1 << 70,
    0.5,
    True,
    "",
    "<U0",
    "<c8",
    b"\0",
    [],
    [0, -1],
    [[1]],
    ["a"] * 3,
    {},
]
_WORDS = [
    *(bytes([mark]) for mark in b"\0\n\r\t \"',.:;#%@/\\()[]{}-\xff"),
    *(b"", b"-1", b"0", b"1e999", b"NaN", b"null", b"\\ud800", "²٣".encode(), b"\xef\xbb\xbf"),
    *(b"3000000000", b"9" * 20, b"9" * 5000, b"[" * 3000, b"\n" * 40),
]
_MOST_MEMORY, _MOST_CPU_SECONDS = 1 << 30, 20


def with_other_value(value, choose):
    """Changes of bytes seldom leave a document that still decodes."""
    if not isinstance(value, dict | list | tuple) or not value or choose.random() < 0.1:
        return choose.choice(
            [*EDGES[:6], 1 << 40, choose.randrange(17)] if choose.random() < 0.5 else ODDITIES
        )
    changed = dict(value) if isinstance(value, dict) else list(value)
    key = choose.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed[key] = with_other_value(value[key], choose)
    if choose.random() < 0.05:
        del changed[key]
    return type(value)(changed)


def overwrite(file, start, size, choose):
    """Changes a few bytes in that part of a bytearray."""
    for _ in range(choose.choice((1, 1, 1, 2, 4))):
        at = start + choose.randrange(size)
        new = choose.choice(
            [
                bytes([file[at] ^ 1 << choose.randrange(8)]),
                bytes([(file[at] + choose.choice((-1, 1))) % 256]),
                bytes([choose.randrange(17)]),
                choose.choice(EDGES).to_bytes(8, "little")[: choose.choice((1, 4, 8))],
                b"\xff" * choose.randrange(1, 9) + b"\x3f",
                file[start + choose.randrange(size) :][:4],
            ]
        )[: start + size - at]
        file[at : at + len(new)] = new


def with_other_content(data, choose):
    """Cut short, or with other bytes or words. Padding is left alone."""
    file, way = bytearray(data), choose.random()
    if way < 0.1:
        return data[: choose.randrange(len(data))]
    if b"\0" in data and way < 0.9:
        start = choose.choice([at for at, byte in enumerate(data) if byte])
        overwrite(file, start, min(8, len(data) - start), choose)
        return bytes(file)
    words = re.findall(rb"\w+|\W", data)
    for _ in range(choose.choice((1, 1, 2, 4))):
        at = choose.randrange(len(words))
        words[at] = choose.choice(choose.choice((_WORDS, words))) + words[at] * choose.randrange(2)
    return b"".join(words)


def _give_up(*_):
    raise KeyboardInterrupt("it does not end")  # which no `except Exception` hides


def search(attempts, rounds):
    """For a process of its own, whose memory it limits. An attempt takes a `random.Random`, and
    returns an outcome, which must not always be the same."""
    resource.setrlimit(resource.RLIMIT_DATA, (4 * _MOST_MEMORY,) * 2)
    signal.signal(signal.SIGPROF, _give_up)
    warnings.simplefilter("ignore")
    faults = {}
    for name, attempt in attempts.items():
        outcomes = set()
        for seed in range(rounds):
            signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
            peak = max(_peak_memory(), _MOST_MEMORY)
            try:
                outcomes.add(attempt(random.Random(f"{name} {seed}")))
                assert _peak_memory() <= peak, "it takes too much memory"
            except (Exception, KeyboardInterrupt) as error:
                where = name, type(error), str(traceback.extract_tb(error.__traceback__)[-1])
                faults.setdefault(where, f"{name} {seed}: {traceback.format_exc(-3)[-1200:]}")
        if len(outcomes) < 2:
            faults[name] = f"{name} has only the outcome {outcomes}"
    signal.setitimer(signal.ITIMER_PROF, 0)
    assert not faults, "\n".join(faults.values())


def _peak_memory():
    """Unlike getrusage, this does not begin at the parent's."""
    with open("/proc/self/status") as status:
        return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) << 10
