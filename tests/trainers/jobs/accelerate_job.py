"""Accelerate, and the Hugging Face Trainer on top of it."""

import functools
import itertools

import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from accelerate.data_loader import prepare_data_loader
from torch.distributed.device_mesh import init_device_mesh
from torch.utils import data
from transformers import Trainer, TrainingArguments

from dlstore import Loader, Sampler, ops
from tests.loading.datasets import Stream
from tests.trainers.jobs.common import FOLDER, KINDS, RANK, buckets, finish, ids, note, records

DS = records(37)
CROP = {"x": [ops.RandomCrop(3, padding=1), lambda x: x + torch.rand(()).item()]}


class Threes:
    batch_size = 3

    def __iter__(self):
        return iter(data.BatchSampler(range(37), 3, False))

    def __len__(self):
        return 13


ORDERS = {
    "in order": lambda: {"batch_size": 4},
    "drop_last": lambda: {"batch_size": 4, "drop_last": True},
    "a list": lambda: {"batch_size": 4, "sampler": list(range(36, -1, -1))},
    "a batch sampler": lambda: {"batch_sampler": Threes()},
    "shuffled": lambda: {"batch_size": 4, "shuffle": True},
    "RandomSampler": lambda: {"batch_size": 4, "sampler": data.RandomSampler(DS)},
}


def accelerator(**options):
    configuration = DataLoaderConfiguration(**options)
    return Accelerator(cpu=True, gradient_accumulation_steps=3, dataloader_config=configuration)


def epochs(kind, order, options):
    torch.manual_seed(RANK)
    acc = accelerator(**options)
    loader, found = acc.prepare(kind(DS, **order())), []
    for _ in range(2):
        seen = {"batches": [], "gathered": [], "syncs": [], "length": len(loader)}
        for batch in loader:
            with acc.accumulate():
                seen["syncs"].append(acc.sync_gradients)
            seen["batches"].append(batch["id"].tolist())
            seen["gathered"] += acc.gather_for_metrics(batch["id"]).tolist()
        found.append(seen)
    return found


def uneven(kind):
    return ids(accelerator(even_batches=False).prepare(kind(records(35), 4)))


def kept(count, size, drop_last):
    loader = Loader(records(count), size, world_size=2, uneven="keep", drop_last=drop_last)
    return list(map(len, ids(accelerator().prepare(loader))))


def bucketed(kind, is_adapted):
    acc = accelerator(even_batches=kind is Loader)
    sampler = buckets(DS, **({"group": acc} if is_adapted else {}))
    loader = acc.prepare(kind(DS, batch_sampler=sampler))
    return [ids(loader) for _ in range(2)]


def learning_rates(kind, is_adapted):
    acc = Accelerator(cpu=True)
    loader = kind(records(80), 4, shuffle=True, **({"group": acc} if is_adapted else {}))
    optimizer, steps = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 1.0), len(loader)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    optimizer, loader, schedule = acc.prepare(optimizer, loader, schedule)
    rates, seen = [], []
    for batch in loader:
        rates += schedule.get_last_lr()
        seen += batch["id"].tolist()
        optimizer.step()
        schedule.step()
    return rates, seen


def contents(batches):
    return [(batch["id"].tolist(), batch["x"].sum().item()) for batch in batches]


def skipping(order):
    def make():
        loader = accelerator().prepare(Loader(DS, ops=CROP, num_workers=1, **order()))
        loader.set_epoch(3)
        return loader

    whole, resumed = make(), make()
    rest = skip_first_batches(resumed, 2)
    assert len(rest) == len(whole) - 2 and len(rest.dataset) == 37
    return contents(whole)[2:] + contents(whole), contents(rest) + contents(resumed)


def saving(order):
    def make():
        acc = accelerator(use_stateful_dataloader=True)
        return acc, acc.prepare(Loader(DS, ops=CROP, num_workers=0, seed=1, **order()))

    (first, stopped), (second, resumed) = make(), make()
    list(itertools.islice(batches := iter(stopped), 2))
    first.save_state(FOLDER / f"state{RANK}")
    second.load_state(FOLDER / f"state{RANK}")
    return contents(batches), contents(resumed)


def rebuilt():
    try:
        prepare_data_loader(Loader(DS, 4))
    except TypeError as error:
        return str(error)


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.seen = []

    def forward(self, id, x, labels=None):
        self.seen += contents([{"id": id, "x": x}]) if self.training else []
        return {"loss": super().forward(x.reshape(-1, 1)).mean(), "logits": id.float()}


def train(make, checkpoint=None):
    class Ours(Trainer):
        def get_train_dataloader(self):
            return make(self.accelerator) if make else super().get_train_dataloader()

        def get_test_dataloader(self, dataset):
            return self.accelerator.prepare(Loader(dataset, 4))

    arguments = TrainingArguments(
        FOLDER / "trainer",
        **{"num_train_epochs": 3, "per_device_train_batch_size": 4, "learning_rate": 0.1},
        **{"save_steps": 7, "logging_steps": 1, "use_cpu": True, "disable_tqdm": True},
        **{"report_to": "none", "label_names": ["id"]},
    )
    trainer = Ours(model := Model(), arguments, train_dataset=DS)
    trainer.train(checkpoint)
    rates = [entry["learning_rate"] for entry in trainer.state.log_history[:-1]]
    return {"seen": model.seen, "rates": rates, "rows": trainer.predict(DS).predictions.tolist()}


TRAIN_LOADERS = {
    "stock": None,
    "Loader": lambda acc: Loader(DS, 4, shuffle=True, ops=CROP, num_workers=1),
    "prepared": lambda acc: acc.prepare(Loader(DS, 4, sampler=data.RandomSampler(DS))),
    "Sampler": lambda acc: data.DataLoader(DS, 4, sampler=Sampler(DS)),
}


def groups():
    meshes = [init_device_mesh("cpu", s, mesh_dim_names=("dp", "tp")) for s in ((1, 2), (2, 1))]
    given = [meshes[0]["dp"], meshes[0].get_group("dp"), meshes[1]["dp"], dist.group.WORLD]
    found = [
        (ids(Loader(DS, 99, True, group=each))[0], list(Sampler(DS, group=each))) for each in given
    ]
    try:
        Loader(DS, group=meshes[0])
    except ValueError as error:
        return found, str(error)


if __name__ == "__main__":
    for name, kind in KINDS.items():
        for label, order in ORDERS.items():
            note(f"{name}, {label}", epochs, kind, order, {})
        note(f"{name}, split_batches", epochs, kind, ORDERS["in order"], {"split_batches": True})
        note(f"{name}, uneven", uneven, kind)
        note(f"{name}, adapted buckets", bucketed, kind, True)
        note(f"{name}, rates", learning_rates, kind, False)
        stream = accelerator().prepare(kind(Stream(16), 2))
        note(f"{name}, stream", lambda loader: [batch.tolist() for batch in loader], stream)
    note("Loader, buckets", bucketed, Loader, False)
    note("skipping, buckets", skipping, lambda: {"batch_sampler": buckets(DS)})
    note("saving, buckets", saving, lambda: {"batch_sampler": buckets(DS)})
    note("adapted rates", learning_rates, Loader, True)
    for label in ("in order", "shuffled", "RandomSampler"):
        note(f"skipping, {label}", skipping, ORDERS[label])
        note(f"saving, {label}", saving, ORDERS[label])
    for name, count, size, drops in (
        ("odd", 37, 4, False),
        ("even", 36, 4, False),
        ("dropped alike", 37, 4, True),
        ("dropped apart", 39, 4, True),
    ):
        note(f"keep, {name}", kept, count, size, drops)
    note("rebuilt", rebuilt)
    note("groups", groups)
    shard = DS[RANK:36:2]
    note("own shard", lambda: [(ids(Loader(shard, 4, True, 1)), dist.barrier())[0] for _ in "ab"])
    note("own shard, told", ids, Loader(shard, 4, True, world_size=1))
    own = Loader(DS, 4, sampler=range(RANK, 36, 2), world_size=1)
    note("own sampler, told", ids, accelerator().prepare(own))
    for name, make in TRAIN_LOADERS.items():
        note(f"Trainer, {name}", train, make)
        note(
            f"Trainer, {name}, resumed",
            functools.partial(train, make),
            str(FOLDER / "trainer/checkpoint-7"),
        )
    finish()
