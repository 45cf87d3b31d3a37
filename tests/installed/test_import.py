"""What `import dlstore` loads, in an environment that has every extra."""

import subprocess
import sys


def test_importing_loads_no_library_but_numpy():
    program = (
        "import sys, numpy; before = set(sys.modules); import dlstore; "
        "print(*set(sys.modules) - before)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    packages = {name.partition(".")[0] for name in modules}
    assert packages - sys.stdlib_module_names - {"numpy", "__mp_main__"} == {"dlstore"}
