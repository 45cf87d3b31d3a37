"""`dlstore doctor` against real processes. Nothing here depends on how fast they run."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress

import pytest

from dlstore.cli import main
from dlstore.doctor.tracker import Tracker

DOCTOR = [sys.executable, "-m", "dlstore", "doctor"]


def doctor(*arguments, **options):
    command = [*DOCTOR, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=500, **options)


def examine(capsys, pid, seconds=0.2):
    assert main(["doctor", str(pid), "--seconds", str(seconds), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@contextmanager
def running(*command):
    """A process that has printed its first line, and that line."""
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def python(code):
    return running(sys.executable, "-u", "-c", textwrap.dedent(code))


def test_alone_it_checks_the_machine():
    result = doctor()
    assert result.returncode == 0
    names = [line[:12].strip() for line in result.stdout.splitlines()]
    assert {"io_uring", "cores", "memory", "/dev/shm", "huge pages"} <= set(names)
    machine = json.loads(doctor("--json").stdout)["machine"]
    assert machine["allowed_cpus"] == len(os.sched_getaffinity(0))
    shm = os.statvfs("/dev/shm")
    assert machine["shared_memory"]["limit"] == shm.f_blocks * shm.f_frsize


FORKS = """
    import mmap, os, sys, tempfile
    records = [str(i).ljust(400) for i in range(400_000)]
    file = tempfile.TemporaryFile()
    file.writelines([bytes(1 << 20)] * 200)
    file.flush()
    if os.fork() == 0:
        {work}
        print("ready")
    else:
        own = mmap.mmap(-1, 200 << 20, mmap.MAP_PRIVATE)
        own[::4096] = bytes(len(own) // 4096)
    sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("work", "copies"),
    [
        ("sum(map(len, records))", True),
        ("own = b'x' * (210 << 20)", False),
        ("mapped = mmap.mmap(file.fileno(), 0); mapped[::4096]", False),
    ],
)
def test_only_inherited_pages_count_as_copied_even_when_we_come_late(capsys, work, copies):
    with python(FORKS.format(work=work)) as (job, _):
        result = examine(capsys, job.pid)
    memory = result["processes"][1]["memory_bytes"]
    assert memory["private"] + memory["shared"] > 150 << 20
    assert (memory["private"] > 100 << 20) == ("mmap" not in work)
    assert ("copy-on-write" in [finding["id"] for finding in result["findings"]]) == copies


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_dataloaders_workers_are_found_under_a_shell(capsys, method):
    code = (
        "import os, sys, torch.utils.data as data;"
        f"loader = data.DataLoader(range(99), num_workers=1, multiprocessing_context={method!r});"
        "batches = iter(loader); next(batches);"
        "print(os.getpid(), batches._workers[0].pid, flush=True);"
        "sys.stdin.read()"
    )
    with running("sh", "-c", '"$@"; true', "sh", sys.executable, "-c", code) as (shell, line):
        roles = {p["pid"]: p["role"] for p in examine(capsys, shell.pid)["processes"]}
        main_pid, worker = map(int, line.split())
        alone = examine(capsys, worker)
    assert [roles.pop(pid) for pid in (main_pid, worker)] == ["main", "worker"]
    assert set(roles.values()) == {"other"}
    assert any("is one worker" in note for note in alone["notes"])


def test_open_files_are_counted_against_the_jobs_own_limit(capsys):
    code = """
        import os, resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        print([os.dup(0) for _ in range(90)][-1] + 1)
        sys.stdin.read()
    """
    with python(code) as (job, count):
        findings = examine(capsys, job.pid)["findings"]
    assert any(f"{count} files open, of 100" in finding["evidence"] for finding in findings)


def test_a_thread_id_stands_for_its_process_and_any_name_is_read(capsys):
    code = r"""
        import sys, threading
        with open("/proc/self/comm", "wb") as name:
            name.write(b"a) R (\xff\x1b\nb")
        thread = threading.Thread(target=sys.stdin.read)
        thread.start()
        print(thread.native_id)
    """
    with python(code) as (job, thread):
        [process] = examine(capsys, thread)["processes"]
    assert (process["pid"], process["threads"]) == (job.pid, 2)
    assert process["name"] == "a) R (\ufffd\x1b\nb"


def test_it_says_what_it_was_not_allowed_to_see():
    guarded = "import ctypes, sys; ctypes.CDLL(None).prctl(4, 0); print(); sys.stdin.read()"
    with python(guarded) as (job, _):  # PR_SET_DUMPABLE hides it from its own user too
        unprivileged = f"""
            import os, dlstore.cli
            from dlstore.doctor import launch, report, rules
            args = dlstore.cli.make_parser().parse_args(["doctor", "{job.pid}", "--seconds=0.2"])
            if os.geteuid() == 0:
                os.setuid(65534)
            args.run_command(args)
        """
        with python(unprivileged) as (watcher, title):
            rest = " ".join(watcher.stdout.read().split())
    assert title.startswith(f"Process {job.pid}")
    assert "? ? ?" in rest
    assert "Not allowed to see the memory, open files and reads of 1 process" in rest


def test_a_process_that_ends_during_the_watch_still_gets_a_report(capsys, monkeypatch):
    with python("import sys; print(); sys.stdin.read()") as (job, _):
        monkeypatch.setattr("time.sleep", lambda seconds: (job.kill(), job.wait()))
        result = examine(capsys, job.pid, seconds=1000)
    assert result["processes"][0]["ended"]
    assert any("ended" in note for note in result["notes"])


def test_ctrl_c_reports_what_has_been_seen(capsys, monkeypatch):
    with python("import sys; print(); sys.stdin.read()") as (job, _):
        monkeypatch.setattr("time.sleep", lambda seconds: signal.raise_signal(signal.SIGINT))
        assert examine(capsys, job.pid, seconds=1000)["processes"][0]["pid"] == job.pid
        assert job.poll() is None


def test_a_process_that_has_ended_gets_a_message(capsys):
    with python("print()") as (job, _):
        os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)
        assert main(["doctor", str(job.pid)]) == 1
        assert f"process {job.pid} has already ended" in capsys.readouterr().err
    assert main(["doctor", str(job.pid)]) == 1
    assert f"there is no process {job.pid}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["0"], 2, "not a process id"),
        (["-5"], 2, "not a process id"),
        (["9" * 5000], 2, "not a process id"),
        (["12", "34"], 2, "give one PID"),
        (["--seconds", "3"], 2, "needs a job"),
        (["1", "--seconds", "0"], 2, "not a positive number"),
        (["1", "--seconds", "nan"], 2, "not a positive number"),
        (["1", "--seconds", "soon"], 2, "not a positive number"),
        (["--", "no-such-\x1bprogram"], 1, "neither a process id nor a command"),
        (["--", ""], 1, "neither a process id nor a command"),
        (["--", __file__], 1, "Permission denied"),
    ],
)
def test_bad_arguments_get_one_message(capsys, arguments, status, words):
    try:
        assert main(["doctor", *arguments]) == status
    except SystemExit as stop:
        assert stop.code == status
    output = capsys.readouterr()
    assert words in output.err
    assert output.out == ""
    assert "\x1b" not in output.err


@pytest.mark.parametrize(("script", "status"), [("true", 0), ("exit 3", 3), ("kill -9 $$", 137)])
def test_a_commands_exit_status_is_passed_on(script, status):
    result = doctor("--", "sh", "-c", script)
    assert result.returncode == status
    assert result.stdout.startswith("Process ")


def test_a_command_keeps_its_arguments_and_input_and_stays_out_of_the_json():
    script = 'cat; printf "[%s]" "$@"'
    result = doctor("--json", "--", "sh", "-c", script, "sh", "--json", "--", "a b", input="in")
    assert result.stderr == "in[--json][--][a b]"
    assert json.loads(result.stdout)["processes"][0]["role"] == "main"


def test_with_seconds_the_report_comes_while_the_command_goes_on():
    command = ["sh", "-c", "read line; exit $line"]
    with running(*DOCTOR, "--seconds", "0.1", "--", *command) as (watcher, title):
        assert title.startswith("Process ")
        watcher.communicate("5\n")
    assert watcher.returncode == 5


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_a_signal_is_the_commands_to_handle(send, number):
    # Python would miss a signal that came just before a call that blocks for good.
    code = (
        f"import signal, sys, time; signal.signal({number}, lambda *_: sys.exit(7));"
        "print(flush=True)\nwhile True: time.sleep(0.01)"
    )
    with running(*DOCTOR, "--", sys.executable, "-c", code) as (watcher, _):
        send(watcher.pid, number)
        assert watcher.stdout.read().startswith("Process ")
        assert watcher.wait() == 7


def test_a_signal_that_comes_while_the_command_starts_is_passed_on():
    code = """
        import signal, subprocess, sys
        from dlstore.cli import main

        class Signalled(subprocess.Popen):
            def __init__(self, *arguments, **options):
                super().__init__(*arguments, **options)
                signal.raise_signal(signal.SIGINT)
                signal.raise_signal(signal.SIGTERM)

        subprocess.Popen = Signalled
        sys.exit(main(["doctor", "--", "cat"]))
    """
    with python(code) as (watcher, title):
        assert title.startswith("Process ")
        assert watcher.wait() == 128 + signal.SIGTERM


def test_workers_that_come_and_go_are_all_recorded(tmp_path, monkeypatch, capsys):
    code = """
        import os, sys, time
        for _ in range(3):
            if os.fork() == 0:
                while not os.path.exists(f"{sys.argv[1]}/{os.getpid()}"):
                    time.sleep(0.01)
                os._exit(0)
            os.wait()
    """
    sample = Tracker.sample

    def sample_and_tell(tracker, now):
        sample(tracker, now)
        (tmp_path / str(tracker.process.pid)).touch()

    monkeypatch.setattr(Tracker, "sample", sample_and_tell)
    command = [sys.executable, "-c", textwrap.dedent(code), str(tmp_path)]
    assert main(["doctor", "--json", "--", *command]) == 0
    processes = json.loads(capsys.readouterr().out)["processes"]
    assert [p["role"] for p in processes] == ["main", "worker", "worker", "worker"]
    assert all(process["ended"] for process in processes)
