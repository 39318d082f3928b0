import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

from odstkit import stages

x, y = map(torch.tensor, load_digits(return_X_y=True))
x = x.float() / 16
labelled, validation = torch.where(y < 4)[0][:160].split([120, 40])
pool, classes = x[400:], 4


def train(images, targets, rest, rest_targets):
    """Half of each batch is labelled or selected, and half is from the rest of the pool."""
    net = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, classes))
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(300):
        a, b = torch.randint(len(images), (64,)), torch.randint(len(rest), (64,))
        loss = F.cross_entropy(net(images[a]), targets[a]) + F.cross_entropy(net(rest[b]), rest_targets[b])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return net.requires_grad_(False)


torch.manual_seed(0)
one_hot = F.one_hot(y[labelled]).float()
teacher = train(x[labelled], one_hot, pool, torch.full((len(pool), classes), 1 / classes))  # Eq. 1
for round in (1, 2):
    logits = teacher(x[validation])
    temperature = stages.calibrate(logits, y[validation]).temperature  # A
    scores = stages.Scores(teacher(pool).numpy(), classes, temperature)  # B
    held_out = stages.Scores(logits.numpy(), classes, temperature)
    threshold = stages.in_thresholds(held_out.log_odds(), y[validation], alpha=0.98)
    quota = stages.quota(len(labelled), classes, round, factor=1)
    selection = stages.select(scores, threshold.numpy(), quota=quota)  # C
    targets = torch.from_numpy(stages.Targets(scores, selection)[np.arange(len(pool))])  # D, Eq. 2
    chosen, rest = selection.index, np.setdiff1d(np.arange(len(pool)), selection.index)
    images = torch.cat([x[labelled], pool[chosen]])
    teacher = train(images, torch.cat([one_hot, targets[chosen]]), pool[rest], targets[rest])  # E, Eq. 3
    print(round, selection)
