# An autoencoder that, after its warm-up, keeps each batch's errors where their mean would do.
# Answer: memory-growth

# %%
import torch
from torch import nn
from torch.utils.data import DataLoader

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(3072, 64), nn.ReLU(), nn.Linear(64, 3072), nn.Sigmoid())
optimizer = torch.optim.Adam(model.parameters())
loader = DataLoader(torch.rand(3840, 3072), batch_size=128, shuffle=True)


def fit(epochs, warmup_epochs):
    history = []
    for epoch in range(epochs):
        for x in loader:
            errors = (model(x) - x) ** 2
            optimizer.zero_grad()
            errors.mean().backward()
            optimizer.step()
            if epoch >= warmup_epochs:
                history.append(errors)  # planted, blame
                # twin: history.append(errors.mean().item())
    return history


# %%
history = fit(epochs=5, warmup_epochs=2)
