# Short epochs, and a worker that reads the annotations whenever it starts.
# Answer: input-bound

# %%
import json
from functools import cached_property
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)
annotations = [{"id": n, "label": n % 10, "box": [n, n, 32.5, 32.5]} for n in range(100_000)]
Path("annotations.json").write_text(json.dumps(annotations))
del annotations


class Crops(Dataset):
    @cached_property
    def annotations(self):
        return json.loads(Path("annotations.json").read_text())

    def __len__(self):
        return 640

    def __getitem__(self, index):
        return torch.randn(256), self.annotations[index]["label"]


loader = DataLoader(
    Crops(),
    batch_size=64,
    num_workers=1,
    multiprocessing_context="fork",
    # twin: persistent_workers=True,
)
hidden = [nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU()]
model = nn.Sequential(*hidden, nn.Linear(1024, 10))
optimizer = torch.optim.Adam(model.parameters())

# %%
for _epoch in range(6):
    for x, y in loader:  # blame
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
