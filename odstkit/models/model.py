"""The interface that every network has for the training loop and for a method."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from odstkit.compute.device import without_tf32

Trunk = Callable[[Tensor], Tensor]


class Pixels(nn.Module):
    """Turns uint8 (N, H, W, 3) into normalised float (N, 3, size, size), which stays channels-last in memory."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, size: int, mean: Sequence[float] = (0.5,) * 3, std: Sequence[float] = (0.25,) * 3, bgr: bool = False
    ) -> None:
        super().__init__()
        self.size, self.bgr = size, bgr
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))

    def forward(self, rows: Tensor) -> Tensor:
        images = (rows.flip(3) if self.bgr else rows).permute(0, 3, 1, 2).float()
        if images.shape[2] != self.size:
            images = F.interpolate(images, (self.size, self.size), mode="bicubic", antialias=True).clamp(0, 255)
        # Normalise along whole lines of pixels, since a CPU is several times slower along three channels.
        gain, offset = (each.flatten().repeat(self.size) for each in (1 / (255 * self.std), -self.mean / self.std))
        lines = torch.addcmul(offset, images.permute(0, 2, 3, 1).flatten(2), gain)
        return lines.unflatten(2, (self.size, 3)).permute(0, 3, 1, 2)


class Standardise(nn.Module):
    """Centres embeddings on the pool's mean, and scales each to a mean square of 1."""

    mean: Tensor

    def __init__(self, width: int, noise: float = 1.0) -> None:
        """`noise` is the factor on the recipe's noise that suits these embeddings."""
        super().__init__()
        self.noise = noise
        self.register_buffer("mean", torch.zeros(width))

    def forward(self, rows: Tensor) -> Tensor:
        return F.normalize(rows - self.mean) * rows.shape[1] ** 0.5


class Model(nn.Module):
    """`prepare` turns stored rows into inputs, `trunk` inputs into features, and `head` features into logits."""

    by_user = False
    """Whether the trunk is a user's own module."""
    input_layout = torch.channels_last
    """The memory layout of the trunk's inputs. `Device.place` sets it."""
    _stand_in: Trunk | None = None

    def __init__(self, prepare: Pixels | Standardise, trunk: nn.Module, width: int, outputs: int) -> None:
        super().__init__()
        self.prepare, self.trunk, self.width = prepare, trunk, width
        self.head = nn.Linear(width, outputs)

    @contextmanager
    def running_on(self, stand_in: Trunk | None) -> Iterator[None]:
        """Passes in this block go through a faster stand-in for the trunk, or with None through the trunk itself."""
        before = self._stand_in
        vars(self)["_stand_in"] = stand_in  # Plain assignment would register a module as a part of this one.
        try:
            yield
        finally:
            vars(self)["_stand_in"] = before

    def both(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features and the logits. The last layer never runs in half precision."""
        inputs = inputs if self.input_layout == torch.channels_last else inputs.contiguous()
        features = (self._stand_in or self.trunk)(inputs).to(self.head.weight.dtype)
        with self.exact():
            return features, self.head(features)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.both(inputs)[1]

    def together(self, *batches: Tensor) -> tuple[Tensor, ...]:
        """Return each batch's logits from one pass, so that batch norm sees them all."""
        return self(torch.cat(batches)).split([len(batch) for batch in batches])

    @contextmanager
    def exact(self) -> Iterator[None]:
        """Passes in this block run plainly and in full precision."""
        kind = self.head.weight.device.type
        full = torch.autocast(kind, enabled=False) if torch.amp.is_autocast_available(kind) else nullcontext()
        with full, without_tf32(), self.running_on(None):
            yield

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Passes in this block run in eval mode."""
        training = self.training
        try:
            self.eval()
            yield
        finally:
            self.train(training)

    @contextmanager
    def quiet(self) -> Iterator[None]:
        """Passes in this block use batch statistics, and leave batch norm's running ones alone."""
        norms = [layer for layer in self.modules() if isinstance(layer, nn.BatchNorm2d) and layer.track_running_stats]
        try:
            for norm in norms:
                norm.track_running_stats = False
            with self.running_on(None):
                yield
        finally:
            for norm in norms:
                norm.track_running_stats = True
