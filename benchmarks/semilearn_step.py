"""Take a few FixMatch steps for each line of input, with semilearn's own dataset, augmentation and network.

It runs in semilearn's environment. Its trainer needs CUDA, so this calls the step and its hooks directly.
"""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
from torch.utils.data import DataLoader, RandomSampler
from torchvision import transforms

SETTINGS = {
    **{"algorithm": "fixmatch", "num_classes": 10, "T": 0.5, "p_cutoff": 0.95, "hard_label": True, "ulb_loss_ratio": 1},
    **{"optim": "SGD", "lr": 0.03, "momentum": 0.9, "weight_decay": 5e-4, "layer_decay": 1.0, "ema_m": 0.999},
    **{"epoch": 1, "num_train_iter": 1 << 20, "num_warmup_iter": 0, "num_eval_iter": 0, "num_log_iter": 0},
    **{"use_cat": True, "clip_grad": 0, "rank": 0, "world_size": 1},
    **dict.fromkeys(("save_name", "save_dir", "gpu", "pretrain_path")),
    **dict.fromkeys(("amp", "resume", "distributed", "use_pretrain", "use_wandb", "use_aim"), False),
}


def main(file: str, steps: str, device: str, precision: str) -> None:
    for name in ("aim", "torchaudio", "wandb"):  # It imports these for audio and logging, which are not timed.
        if find_spec(name) is None:
            sys.modules[name] = MagicMock(__spec__=ModuleSpec(name, None), __version__="0")
    from semilearn.algorithms.fixmatch import FixMatch
    from semilearn.datasets.augmentation import RandAugment
    from semilearn.datasets.cv_datasets.datasetbase import BasicDataset
    from semilearn.nets.wrn import wrn_28_2

    class Bare(FixMatch):
        def set_dataset(self) -> None:
            return None

    pixels = np.fromfile(file, np.uint8).reshape(-1, 32, 32, 3)
    crop = [transforms.RandomCrop(32, padding=4, padding_mode="reflect"), transforms.RandomHorizontalFlip()]
    last = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
    weak, strong = transforms.Compose(crop + last), transforms.Compose([*crop, RandAugment(3, 5), *last])

    def batches(unlabelled: bool) -> Iterator[dict[str, Any]]:
        data = BasicDataset(
            "fixmatch", pixels, np.arange(len(pixels)) % 10, 10, weak, unlabelled, strong_transform=strong
        )
        order = RandomSampler(data, replacement=True, num_samples=1 << 30)
        return iter(DataLoader(data, 64, sampler=order, num_workers=max(1, min(8, (os.cpu_count() or 1) // 2))))

    method, streams = Bare(Namespace(**SETTINGS), wrn_28_2), (batches(False), batches(True))
    method.model.to(device)
    method.ema_model.to(device)
    method.call_hook("before_run", "EMAHook")
    for _ in sys.stdin:
        for _ in range(int(steps)):
            batch = next(streams[0]) | next(streams[1])
            with torch.autocast(device.partition(":")[0], getattr(torch, precision), enabled=precision != "float32"):
                method.out_dict, _ = method.train_step(
                    *(batch[key].to(device) for key in ("x_lb", "y_lb", "x_ulb_w", "x_ulb_s"))
                )
            method.call_hook("after_train_step", "ParamUpdateHook")
            method.call_hook("after_train_step", "EMAHook")
        if device.startswith("cuda"):
            torch.cuda.synchronize()
        print("done", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
