# A regression on a table, two rows at a time.
# Answer: small-batch

# %%
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)
houses = TensorDataset(torch.randn(2048, 13), torch.randn(2048, 1))
model = nn.Sequential(nn.Linear(13, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))
criterion = nn.MSELoss()
optimizer = torch.optim.Adam(model.parameters())

# %%
loader = DataLoader(houses, batch_size=2, shuffle=True)  # planted, blame
# twin: loader = DataLoader(houses, batch_size=64, shuffle=True)
for epoch in range(2):
    total = 0.0
    for features, prices in loader:  # blame
        optimizer.zero_grad()
        loss = criterion(model(features), prices)
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: {total / len(loader):.3f}")
