# torch.compile on a model that counts its steps in a Python integer, to anneal its noise.
# Answer: recompiling

# %%
import torch
from torch import nn

torch.set_num_threads(1)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256))
        self.steps = 0  # planted
        # twin: self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        self.steps += 1  # blame
        return self.net(x + torch.randn_like(x) * 0.99**self.steps)


# This back end needs no C++ compiler.
model = torch.compile(Denoiser(), backend="aot_eager")
optimizer = torch.optim.AdamW(model.parameters())
data = torch.randn(120, 128, 256)

# %%
for x in data:
    loss = nn.functional.mse_loss(model(x), x)  # blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
