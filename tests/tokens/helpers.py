import numpy as np

from dlstore import ArenaDataset


def documents(lengths, dtype=np.uint32):
    """Every token is a different number, from 1 on."""
    ends = np.cumsum(lengths, dtype=int)
    return [
        np.arange(end - n + 1, end + 1, dtype=dtype) for n, end in zip(lengths, ends, strict=True)
    ]


def store_of(lengths, **options):
    return ArenaDataset.from_records(({"input_ids": d} for d in documents(lengths)), **options)


def pieces_of(rows, field="input_ids"):
    """Checks the positions and the numbers of each row's pieces, and gives those."""
    found = []
    for row in rows:
        segments, positions = np.asarray(row["seq_idx"]), np.asarray(row["position_ids"])
        count, used = segments.max() + 1, (segments >= 0).sum()
        assert count > 0 and (segments[used:] == -1).all() and (np.diff(segments[:used]) >= 0).all()
        for number in [*range(count), -1]:
            assert positions[segments == number].tolist() == list(range((segments == number).sum()))
        found.append([np.asarray(row[field])[segments == n].tolist() for n in range(count)])
        assert all(found[-1])
    return found


def flat(nested):
    return [item for inner in nested for item in inner]
