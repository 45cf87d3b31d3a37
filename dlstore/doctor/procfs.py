"""What /proc says about a process and psutil does not, or not cheaply enough."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from dlstore.doctor.recording import Memory
from dlstore.support.kernel_files import counters, read

PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
_LARGE = 32 << 20  # enough to be worth a walk of the parent's page tables

_ADDRESSES = re.compile(r"^[0-9a-f]+-[0-9a-f]+", re.MULTILINE)
_MAPPING = re.compile(
    r"([0-9a-f]+-[0-9a-f]+) (\S+) \S+ \S+ \S+ *(.*)\n"
    r"(?:.*\n)*?Rss: +(\d+).*\n"
    r"(?:.*\n)*?Private_Clean: +(\d+).*\nPrivate_Dirty: +(\d+).*\n"
    r"(?:.*\n)*?Anonymous: +(\d+).*\n"
    r"(?:[A-Z].*\n)*"
)


class Stat(NamedTuple):
    name: str
    state: str
    parent: int
    forked: bool
    minor_faults: int
    major_faults: int
    user: float
    kernel: float
    threads: int
    started: float  # on CLOCK_BOOTTIME


class MemoryMapping(NamedTuple):
    addresses: str
    executable: bool
    path: str
    resident: int
    anonymous: int
    private: int  # anonymous and mapped by no other process


def stat(pid: int) -> Stat:
    head, _, tail = read(f"/proc/{pid}/stat").rpartition(")")  # the name may hold anything
    fields = tail.split()
    if not fields:
        raise ProcessLookupError(pid)
    return Stat(
        name=head.partition("(")[2],
        state=fields[0],
        parent=int(fields[1]),
        forked=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
        minor_faults=int(fields[7]),
        major_faults=int(fields[9]),
        user=int(fields[11]) / _TICKS_PER_SECOND,
        kernel=int(fields[12]) / _TICKS_PER_SECOND,
        threads=int(fields[17]),
        started=int(fields[19]) / _TICKS_PER_SECOND,
    )


def thread_states(pid: int) -> str:
    """A letter for each thread: R runnable, D in uninterruptible wait, S asleep and so on."""
    states = ""
    for thread in os.listdir(f"/proc/{pid}/task"):
        with suppress(FileNotFoundError, ProcessLookupError):
            states += read(f"/proc/{pid}/task/{thread}/stat").rpartition(")")[2][1:2]
    return states


def open_files_limit(pid: int) -> int:
    """The soft limit, or 0 for none. Anyone may read this file, unlike calling prlimit."""
    found = re.search(r"Max open files +(\d+)", read(f"/proc/{pid}/limits"))
    return int(found[1]) if found else 0


def mappings(pid: int) -> Iterator[MemoryMapping]:
    """The resident mappings. The kernel walks all page tables for this, so ask seldom."""
    for found in _MAPPING.findall(read(f"/proc/{pid}/smaps")):
        addresses, permissions, path, resident, clean, dirty, anonymous = found
        if resident != "0":
            private = min(int(clean) + int(dirty), int(anonymous))
            sizes = int(resident) << 10, int(anonymous) << 10, private << 10
            yield MemoryMapping(addresses, "x" in permissions, path, *sizes)


def memory(pid: int, resident: list[MemoryMapping], forked_from: int | None) -> Memory:
    private = sum(mapping.private for mapping in resident)
    return Memory(
        private=private,
        shared=sum(mapping.resident for mapping in resident) - private,
        copied=_copied(resident, forked_from) if forked_from else 0,
        page_tables=counters(f"/proc/{pid}/status").get("VmPTE", 0) << 10,
    )


def _copied(resident: list[MemoryMapping], parent: int) -> int:
    """Private bytes in inherited mappings, which show copying even after it has finished.

    The kernel does not merge a child's new mappings into inherited ones. So a mapping is
    inherited if it still shares anonymous pages, or if the parent has the very same one.
    """
    parents = set()
    with suppress(OSError):
        parents = set(_ADDRESSES.findall(read(f"/proc/{parent}/maps")))
    inherited = [
        each for each in resident if each.private < each.anonymous or each.addresses in parents
    ]
    # Free-threaded Python allocates within one vast mapping, so a child's new pages lie there too.
    # What it has there beyond what the parent has is no copy.
    held = {}
    if any(each.private > _LARGE and each.addresses in parents for each in inherited):
        with suppress(OSError):
            held = {each.addresses: each.anonymous for each in mappings(parent)}
    return sum(each.private - _more_than(held, each) for each in inherited)


def _more_than(held: dict[str, int], mapping: MemoryMapping) -> int:
    surplus = mapping.anonymous - held.get(mapping.addresses, mapping.anonymous)
    return min(max(surplus, 0), mapping.private)
