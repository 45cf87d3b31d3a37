"""What this machine offers a data loader, before any job runs."""

import errno
import os
import re
import resource
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from dlstore import _core
from dlstore.doctor.finding import Finding
from dlstore.doctor.machine import Machine
from dlstore.doctor.recording import Level
from dlstore.doctor.report import findings_as_json, findings_as_text
from dlstore.doctor.rules.limits import memory_limit, shared_memory_limit
from dlstore.doctor.words import paragraph
from dlstore.support import cgroups, kernel_files
from dlstore.support.text import format_size

_SMALL_SHARED_MEMORY = 1 << 30
_HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage"


@dataclass
class MachineFacts:
    io_uring_refused: str | None  # why, if it is
    machine_cpus: int
    allowed_cpus: int
    cpu_quota: float | None
    installed_memory: int
    memory: Level
    shared_memory: Level | None
    open_files_limit: int
    huge_pages: str | None
    huge_page_defrag: str | None


def examine() -> MachineFacts:
    machine = Machine(os.getpid())
    allowed = len(os.sched_getaffinity(0))
    return MachineFacts(
        io_uring_refused=explain_refusal(_core.io_uring_errno()),
        machine_cpus=os.cpu_count() or allowed,
        allowed_cpus=allowed,
        cpu_quota=cgroups.cpu_quota(os.getpid()),
        installed_memory=machine.installed_memory,
        memory=machine.memory(),
        shared_memory=machine.shared_memory(),
        open_files_limit=resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        huge_pages=_setting(f"{_HUGE_PAGES}/enabled"),
        huge_page_defrag=_setting(f"{_HUGE_PAGES}/defrag"),
    )


def explain_refusal(code: int) -> str | None:
    if code == errno.EPERM and _setting("/proc/sys/kernel/io_uring_disabled") in ("1", "2"):
        return "the sysctl kernel.io_uring_disabled forbids it"
    reasons = {
        0: None,
        errno.EPERM: "it is forbidden, most likely by a seccomp profile such as Docker's default",
        errno.ENOSYS: "this kernel or sandbox does not have it",
        errno.ENOMEM: "the limit on locked memory (`ulimit -l`) is too low",
    }
    return reasons.get(code, f"the kernel said: {os.strerror(code)}")


def diagnose(facts: MachineFacts) -> list[Finding]:
    shared = list(shared_memory_limit(facts.shared_memory))
    return [*memory_limit(facts.memory), *(shared or _small(facts.shared_memory))]


def as_text(facts: MachineFacts) -> str:
    table = "\n".join(paragraph(value, f"{name:12}") for name, value in _rows(facts))
    hint = "To examine a job, run `dlstore doctor PID` or `dlstore doctor -- COMMAND`."
    return "\n\n".join([table, findings_as_text(diagnose(facts)), hint])


def as_json(facts: MachineFacts) -> dict[str, Any]:
    machine = {
        name: value._asdict() if isinstance(value, Level) else value
        for name, value in asdict(facts).items()
    }
    return {"findings": findings_as_json(diagnose(facts)), "machine": machine}


def _setting(path: str) -> str | None:
    """A kernel setting: the choice in brackets, or else all that the file says."""
    try:
        text = kernel_files.read(path).strip()
    except OSError:
        return None
    chosen = re.search(r"\[(.*)\]", text)
    return chosen[1] if chosen else text


def _small(shared: Level | None) -> Iterator[Finding]:
    if shared and 0 < shared.limit < _SMALL_SHARED_MEMORY:
        yield Finding(
            "limits",
            "/dev/shm is small",
            f"It holds {format_size(shared.limit)}. Each DataLoader worker keeps two batches "
            "there, and one batch of 256 float images of 224 by 224 takes 147 MiB.",
            "Without dlstore: enlarge it (`docker run --shm-size=8g`). `dlstore.Loader` does not "
            "use it.",
            weight=0,
        )


def _rows(facts: MachineFacts) -> Iterator[tuple[str, str]]:
    if facts.io_uring_refused:
        yield "io_uring", f"unavailable: {facts.io_uring_refused}; dlstore reads on threads"
    else:
        yield "io_uring", "available"

    cores = f"{facts.allowed_cpus} usable of {facts.machine_cpus}"
    if facts.cpu_quota and facts.cpu_quota < facts.allowed_cpus:
        cores = (
            f"{facts.cpu_quota:.3g} usable of {facts.machine_cpus}, by a cgroup quota that "
            "`os.cpu_count()` and most thread pools ignore"
        )
    yield "cores", cores

    limited = facts.memory.limit < facts.installed_memory
    whose = f"a cgroup's limit, of {format_size(facts.installed_memory)} installed"
    yield "memory", f"{_in_use(facts.memory)} ({whose if limited else 'no cgroup limit'})"
    yield "/dev/shm", _in_use(facts.shared_memory) if facts.shared_memory else "missing"
    yield "open files", f"{facts.open_files_limit:,} for each process"

    huge_pages = f"{facts.huge_pages}, with defrag {facts.huge_page_defrag}"
    if facts.huge_page_defrag == "always" and facts.huge_pages != "never":
        huge_pages += ": page faults may stall while the kernel compacts memory"
    yield "huge pages", huge_pages if facts.huge_pages else "not in this kernel"


def _in_use(level: Level) -> str:
    return f"{format_size(level.used)} in use of {format_size(level.limit)}"
