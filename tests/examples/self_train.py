import torch
from sklearn.datasets import load_digits
from torch import nn

import odstkit

x, y = map(torch.tensor, load_digits(return_X_y=True))
x = x.view(-1, 1, 8, 8) / 16
known = torch.where(y < 4)[0][:160]  # The classes are 0 to 3. The pool also holds 4 to 9.
task = {"labelled": (x[known], y[known]), "pool": (x[400:], y[400:])}  # The pool's labels only reach the metrics.
torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(512, 4))

for round in odstkit.self_train(task, "odst", model=net, rounds=2, steps=200, quota=1):
    print(round.number, round.selection, round.metrics["precision"])
net.load_state_dict(round.teacher.state_dict())
