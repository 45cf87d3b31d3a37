"""Lightning gives a DataLoader a DistributedSampler, and leaves any other iterable as it is."""

from __future__ import annotations

from types import FrameType
from typing import Any

from dlstore.loader.dealing import Split
from dlstore.loader.indices import IndexSource
from dlstore.sampling.ranks import running_trainer
from dlstore.support.callers import module_of

_PACKAGES = ("lightning.", "pytorch_lightning.", "lightning_fabric.")
_METHODS = ("__iter__", "__len__", "state_dict")


def is_caller(frame: FrameType, loader: object) -> bool:
    """A subclass's own method may lie between."""
    while (
        frame.f_back and frame.f_code.co_name in _METHODS and frame.f_locals.get("self") is loader
    ):
        frame = frame.f_back
    return module_of(frame).startswith(_PACKAGES)


def split() -> Split | None:
    """That of the DistributedSampler which the running trainer would add, if it would."""
    trainer = running_trainer()
    ranks = trainer and trainer.distributed_sampler_kwargs
    if not ranks or not vars(trainer)["_accelerator_connector"].use_distributed_sampler:
        return None
    return Split(ranks["rank"], ranks["num_replicas"], pads=not trainer.predicting)


def begin_pass(source: IndexSource, is_dealt_sampler: bool) -> None:
    """Does for a training pass what Lightning leaves undone."""
    trainer = running_trainer()
    if not trainer or not trainer.training:
        return
    # If `estimated_stepping_batches` set the loaders up early, it never loads their states.
    loop = vars(trainer.fit_loop)
    if states := loop.get("_combined_loader_states_to_load"):
        loaders = [
            each for each in loop["_combined_loader"].flattened if hasattr(each, "state_dict")
        ]
        for loader, state in zip(loaders, states, strict=True):
            loader.load_state_dict(state)
        states.clear()
    if is_dealt_sampler:  # it names the epoch only to a sampler that has `set_epoch`
        source.set_epoch(trainer.current_epoch)


def without_prefetched(state: dict[str, Any]) -> dict[str, Any]:
    """It takes a batch ahead from a stream of unknown length, which it has not trained on."""
    trainer = running_trainer()
    fetcher = trainer and vars(trainer.fit_loop).get("_data_fetcher")
    ahead = len(getattr(fetcher, "batches", ()))
    return {**state, "handed_over": max(state["handed_over"] - ahead, 0)}
