"""Keeps a fork from falling in the middle of an import or a look-up of credentials.

The child would wait for ever on the locks that those hold. Waiting also lets it inherit the result.
"""

import logging  # noqa: F401  Its handler must take its lock after ours, so it registers first.
import os
import threading

#: A fork waits for it.
setup_lock = threading.RLock()

os.register_at_fork(
    before=setup_lock.acquire, after_in_parent=setup_lock.release, after_in_child=setup_lock.release
)
