"""Limits that take gigabytes to reach. `make test-huge` runs these."""

import pytest

from dlstore import ArenaDataset, Writer
from tests.guarantees.helpers import isolated
from tests.guarantees.test_limits import cap_memory, nested

MOST_SMALL_VALUES = 0x7E000000


def fill_a_record(path):
    piece = bytes(30_000)
    count = MOST_SMALL_VALUES // (len(piece) + 4) - 1
    cap_memory(5 << 30)
    with Writer(path) as writer:
        for record in ([piece] * (count + 2), nested(lambda x: [x, x], 100, piece)):
            with pytest.raises(ValueError, match=r"record 0.*over 2 GB"):
                writer.add(record)
        writer.add([piece] * count)
    assert ArenaDataset(path)[0].count(piece) == count


def test_the_small_values_of_a_record(disk_folder):
    isolated(fill_a_record, disk_folder / "a.dls")
