"""A GAN that learns to make noisy patches look clean, from two endless loaders of unpaired images.

It makes its own data. For yours: dlstore build noisy/ noisy.dls, on a folder of .npy files.
"""

import numpy as np
import torch
from torch import nn

from dlstore import ArenaDataset, Loader, ops


def make_images(count: int, noise: float) -> ArenaDataset:
    rng = np.random.default_rng(count)
    axis = np.linspace(0, 1, 512)
    waves = (np.outer(*np.sin(rng.uniform(20, 60, (2, 1)) * axis)) for _ in range(count))
    images = ((wave + rng.normal(0, noise, wave.shape)).astype(np.float32) for wave in waves)
    return ArenaDataset.from_records(images)


def patches(images: ArenaDataset) -> Loader:
    """Full batches for ever, though there are fewer images than a batch holds."""
    steps = [ops.RandomCrop(16), ops.RandomHorizontalFlip(), ops.ToTensor()]
    return Loader(images, 64, shuffle=True, infinite=True, ops=steps)


def loss(scores: torch.Tensor, is_real: bool) -> torch.Tensor:
    return nn.functional.softplus(-scores if is_real else scores).mean()


def main(steps: int = 100) -> None:
    noisy, clean = patches(make_images(40, noise=0.3)), patches(make_images(25, noise=0))
    generator = nn.Sequential(nn.Conv2d(1, 8, 3, 1, 1), nn.ReLU(), nn.Conv2d(8, 1, 3, 1, 1))
    critic = nn.Sequential(nn.Conv2d(1, 8, 4, 2), nn.LeakyReLU(0.2), nn.Conv2d(8, 1, 4, 2))
    generator_optimizer = torch.optim.Adam(generator.parameters(), 2e-4)
    critic_optimizer = torch.optim.Adam(critic.parameters(), 2e-4)

    for step, source, real in zip(range(1, steps + 1), noisy, clean, strict=False):
        fake = source + generator(source)
        critic_optimizer.zero_grad()
        critic_loss = loss(critic(real), True) + loss(critic(fake.detach()), False)
        critic_loss.backward()
        critic_optimizer.step()

        generator_optimizer.zero_grad()
        generator_loss = loss(critic(fake), True) + (fake - source).abs().mean()
        generator_loss.backward()
        generator_optimizer.step()
        if step % 25 == 0:
            print(f"step {step}: critic {critic_loss:.3f}, generator {generator_loss:.3f}")


if __name__ == "__main__":
    main()
