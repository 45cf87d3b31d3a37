"""Lightning gives a DataLoader a DistributedSampler, and leaves any other iterable as it is."""

from __future__ import annotations

from types import FrameType

from dlstore.loader.dealing import Split
from dlstore.sampling.ranks import running_trainer
from dlstore.support.callers import module_of

_PACKAGES = ("lightning.", "pytorch_lightning.", "lightning_fabric.")


def is_caller(frame: FrameType) -> bool:
    return module_of(frame).startswith(_PACKAGES)


def split() -> Split | None:
    """That of the DistributedSampler which the running trainer would add, if it would."""
    trainer = running_trainer()
    ranks = trainer and trainer.distributed_sampler_kwargs
    if not ranks or not vars(trainer)["_accelerator_connector"].use_distributed_sampler:
        return None
    return Split(ranks["rank"], ranks["num_replicas"], pads=not trainer.predicting)


def training_epoch() -> int | None:
    trainer = running_trainer()
    return trainer.current_epoch if trainer and trainer.training else None
