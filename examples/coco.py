"""COCO-style annotations in an ordinary Dataset, without a copy of them in every worker.

python examples/coco.py instances_train2017.json
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from dlstore import ArenaDataset, Loader


def read_annotations(path: Path) -> Iterator[dict[str, Any]]:
    coco = json.loads(path.read_bytes())
    by_image = defaultdict(list)
    for annotation in coco["annotations"]:
        by_image[annotation["image_id"]].append(annotation)
    for image in coco["images"]:
        yield {**image, "annotations": by_image[image["id"]]}


class Boxes(Dataset):
    def __init__(self, path: Path) -> None:
        # In place of `self.items = list(read_annotations(path))`. The file is parsed once.
        self.items = ArenaDataset.cached(
            path.with_suffix(".dls"), lambda: read_annotations(path), depends_on=path
        )

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> torch.Tensor:
        boxes = [annotation["bbox"] for annotation in self.items[index]["annotations"]]
        return torch.tensor(boxes).reshape(-1, 4)


def main(path: Path) -> None:
    dataset = Boxes(path)
    loader = DataLoader(dataset, 16, shuffle=True, num_workers=2, collate_fn=torch.cat)
    print(f"{sum(len(boxes) for boxes in loader)} boxes in {len(dataset)} images")

    # Without a transform, even fields are stacked and ragged ones are lists.
    batch = next(iter(Loader(dataset.items, 4)))
    print("ids", batch["id"], "with", [len(found) for found in batch["annotations"]], "objects")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
