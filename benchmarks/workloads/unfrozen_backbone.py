# Transfer learning that trains only the head, and does not freeze the rest.
# Answer: needless-gradients

# %%
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)


def block(inputs, outputs, stride):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


backbone = nn.Sequential(block(3, 32, 1), block(32, 64, 2), block(64, 64, 1), block(64, 128, 2))
# twin: backbone.requires_grad_(False)
head = nn.Linear(128, 2)
model = nn.Sequential(backbone, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
optimizer = torch.optim.SGD(head.parameters(), lr=0.001, momentum=0.9)  # blame
loader = DataLoader(TensorDataset(torch.rand(320, 3, 32, 32), torch.randint(2, (320,))), 16)


def train_model(model, optimizer, num_epochs):
    for _ in range(num_epochs):
        for inputs, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()  # blame
            optimizer.step()


# %%
train_model(model, optimizer, num_epochs=2)
