"""The usual loop, written fairly: PIL transforms in DataLoader workers, and the same network, batch and precision."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from timing import CORES
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms

from odstkit.compute.device import Device
from odstkit.models import TRUNKS

NORMALISE = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
STRONG = [
    transforms.RandomCrop(32, padding=4, padding_mode="reflect"),
    transforms.RandomHorizontalFlip(),
    transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10, fill=128),
    *NORMALISE,
    transforms.RandomErasing(1, scale=(0.25, 0.25), ratio=(1, 1)),
]
WORKERS = min(16, CORES)


class Pictures(Dataset):
    def __init__(self, pixels: np.ndarray, steps: list[Any]) -> None:
        self.pixels, self.transform = pixels, transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[row])), row


class Usual:
    def __init__(self, pixels: np.ndarray, model: str, batch: int, on: Device) -> None:
        self.pixels, self.device, self.autocast = pixels, on.name, on.autocast
        self.scaler = torch.GradScaler(on.type, enabled=on.precision == "float16")
        trunk, width = TRUNKS[model]()
        self.model = torch.nn.Sequential(trunk, torch.nn.Linear(width, 10)).to(self.device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01, 0.9, weight_decay=5e-4, nesterov=True)
        self.targets = torch.randn(len(pixels), 10, device=self.device).softmax(dim=1)
        self.halves = [self._endless(batch) for _ in range(2)]

    def _endless(self, batch: int) -> Iterator[list[torch.Tensor]]:
        order = RandomSampler(range(len(self.pixels)), replacement=True, num_samples=1 << 30)
        options = {"num_workers": max(1, WORKERS // 2), "pin_memory": self.device.startswith("cuda")}
        return iter(DataLoader(Pictures(self.pixels, STRONG), batch, sampler=order, **options))

    def step(self) -> None:
        parts = zip(*map(next, self.halves), strict=True)
        inputs, rows = (torch.cat([each.to(self.device, non_blocking=True) for each in part]) for part in parts)
        self.optimizer.zero_grad()
        with self.autocast():
            loss = 2 * F.cross_entropy(self.model.train()(inputs), self.targets[rows])
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def scoring_loader(self, count: int, batch: int) -> DataLoader:
        options = {"num_workers": WORKERS, "persistent_workers": True, "pin_memory": self.device.startswith("cuda")}
        return DataLoader(Pictures(self.pixels[:count], NORMALISE), batch, **options)

    @torch.no_grad()
    def score(self, loader: DataLoader) -> torch.Tensor:
        model = self.model.eval()
        with self.autocast():
            return torch.cat([model(inputs.to(self.device, non_blocking=True)) for inputs, _ in loader]).cpu()
