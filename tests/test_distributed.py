"""Two processes as torchrun starts them, and under torchrun itself, with gloo on localhost."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from children import two_ranks
from helpers import same_weights

import odstkit
from odstkit.training import scoring

PROGRAM = """
import os, sys, time, torch
from pathlib import Path
from odstkit import cli
from odstkit.training import loop, scoring

loop.SAVE_SECONDS, scoring.CHUNK, rank = 0.02, 100, os.environ["RANK"]
fit, step = loop.Trainer.fit, loop.Trainer.step

def fit_and_keep(self, what):
    fit(self, what)
    torch.save(dict(self.model.named_parameters()), f"{self.folder.parent.name}-{self.folder.name}-{rank}.pt")

def step_or_hang(self, number):
    if (rank, self.folder.name, number) == ("1", "round-1", 20) and Path("hang").exists():
        Path("hanging").touch()
        time.sleep(600)
    step(self, number)

loop.Trainer.fit, loop.Trainer.step = fit_and_keep, step_or_hang
sys.exit(cli.main())
"""


def torchrun(*arguments):
    Path("program.py").write_text(PROGRAM)
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    words = [sys.executable, *launch, "--local-addr=127.0.0.1", "program.py", "run", *map(str, arguments)]
    return subprocess.Popen(words, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"})


def test_ranks_train_alike_score_as_one_process_and_resume_after_a_kill(manifest, empty_cache, monkeypatch):
    settings = ["--set", "rounds=1", "augment=photos"]
    empty_cache()
    ranks = two_ranks(PROGRAM, "run", manifest, "--out", "whole", *settings)
    assert [rank.wait() for rank in ranks] == [0, 0]
    assert ranks[0].output.count("Report: ") == ranks[0].output.count("Device: ") == 1
    for round in range(2):
        assert same_weights(*(torch.load(f"whole-round-{round}-{rank}.pt") for rank in range(2)))
    whole = odstkit.Run.open("whole")
    assert whole.metrics["images_seen"].tolist() == [960, 960]
    assert whole.metrics["test_accuracy"].min() > 0.9
    monkeypatch.setattr(scoring, "CHUNK", 100)
    shared = np.array(whole.score(1).logits)
    Path("whole/round-1/scores/pool.npy").unlink()
    assert np.array_equal(shared, whole.score(1).logits)

    Path("hang").touch()
    first, second = two_ranks(PROGRAM, "run", manifest, "--out", "broken", *settings)
    while not Path("hanging").exists():
        assert second.process.is_alive(), second.output
        time.sleep(0.05)
    second.kill()
    assert first.wait() != 0
    assert Path("broken/round-1/checkpoint.pt").exists()
    Path("hang").unlink()
    assert [rank.wait() for rank in two_ranks(PROGRAM, "run", manifest, "--out", "broken", *settings)] == [0, 0]
    assert same_weights(whole.train(1), odstkit.Run.open("broken").train(1))


def test_the_purity_rule_shares_its_folds_under_torchrun(manifest):
    assert torchrun(manifest, "--out", "pure", "--set", "rounds=1", "purity=0.8").wait() == 0
    assert same_weights(*(torch.load(f"round-1-fold-2-{rank}.pt") for rank in range(2)))
    assert odstkit.Run.open("pure").metrics["precision"][1] > 0.7


@pytest.mark.parametrize("method", ["uasd", "ds3l", "mtcf", "cafa-pi", "500k-ti"])
def test_a_method_that_cannot_be_distributed_says_so(task, method, monkeypatch):
    monkeypatch.setenv("RANK", "0"), monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(odstkit.OdstError, match="cannot be distributed"):
        odstkit.Run(task, method)


STARTING = """
import datetime, os, sys
from odstkit import cli
from odstkit.compute import distributed
from odstkit.compute.device import Device

distributed.JOIN_TIMEOUT = datetime.timedelta(seconds={seconds})
last = os.environ["RANK"] == "1"
{fault}
sys.exit(cli.main())
"""


@pytest.mark.parametrize(
    ("fault", "seconds", "message"),
    [
        ("distributed.choose_device = lambda _: Device('mps')", 60, "Run the command without torchrun"),
        ("if last: os.environ['ODSTKIT_DEVICE'] = 'cuda:99'", 60, "Rank 1 cannot start. ODSTKIT_DEVICE is 'cuda:99'"),
        ("if last: os._exit(1)", 1, "Another process of this job has ended"),
    ],
    ids=["mac", "no device", "dead"],
)
def test_ranks_that_cannot_all_start_end_soon_and_say_why(manifest, fault, seconds, message):
    first, second = two_ranks(STARTING.format(fault=fault, seconds=seconds), "run", manifest)
    assert first.wait() == 1
    assert message in first.output
    assert "Traceback" not in first.output
    second.kill()  # It may still be trying to reach the first.
