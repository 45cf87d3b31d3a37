"""`python -m dlstore`."""

import sys

from dlstore.cli import main

if __name__ == "__main__":
    sys.exit(main())
