# A progress figure that is computed anew, in each step, from all predictions so far.
# Answer: slowing-down

# %%
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU())
model.append(nn.Linear(512, 1))
optimizer = torch.optim.Adam(model.parameters())
clicks = TensorDataset(torch.randn(51_200, 128), torch.randint(2, (51_200,)).float())
loader = DataLoader(clicks, batch_size=256)


def auc(scores, labels):
    ranks = scores.argsort().argsort() + 1
    positives = labels.sum()
    wins = (ranks * labels).sum() - positives * (positives + 1) / 2
    return (wins / (positives * (len(labels) - positives))).item()


# %%
scores, labels, progress = [], [], []
for x, y in loader:
    logits = model(x).squeeze(1)
    loss = nn.functional.binary_cross_entropy_with_logits(logits, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scores.extend(logits.tolist())
    labels.extend(y.tolist())
    progress.append(auc(torch.tensor(scores), torch.tensor(labels)))  # planted, blame
    # twin: progress.append(auc(torch.tensor(scores[-1024:]), torch.tensor(labels[-1024:])))
