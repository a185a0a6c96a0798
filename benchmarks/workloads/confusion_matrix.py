# A segmentation loop whose metric function visits each pixel in Python.
# Answer: python-bound

# %%
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)
hidden = [nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1), nn.ReLU()]
model = nn.Sequential(*hidden, nn.Conv2d(8, 4, 1))
optimizer = torch.optim.Adam(model.parameters())
scans = TensorDataset(torch.rand(320, 3, 96, 96), torch.randint(4, (320, 96, 96)))
loader = DataLoader(scans, batch_size=8)


def mean_iou(predicted, target):
    predicted, target = predicted.flatten().numpy(), target.flatten().numpy()
    confusion = np.zeros((4, 4))  # planted
    for p, t in zip(predicted, target, strict=True):  # planted, blame
        confusion[t, p] += 1  # planted, blame
    # twin: confusion = np.bincount(4 * target + predicted, minlength=16).reshape(4, 4)
    hits = np.diag(confusion)
    return np.mean(hits / (confusion.sum(0) + confusion.sum(1) - hits))


def train(model, loader):
    scores = []
    for images, masks in loader:
        logits = model(images)
        loss = nn.functional.cross_entropy(logits, masks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scores.append(mean_iou(logits.max(1).indices, masks))
    return np.mean(scores)


# %%
train(model, loader)
