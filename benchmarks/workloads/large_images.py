# A small network on photos that are decoded at their full size for every sample.
# Answer: input-bound

# %%
import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)
for n in range(16):
    photo = Image.fromarray(np.random.randint(256, size=(48, 64, 3), dtype="uint8"))
    photo.resize((640, 480)).save(f"{n}.jpg")  # planted
    # twin: photo.save(f"{n}.jpg")


class Photos(Dataset):
    def __len__(self):
        return 320

    def __getitem__(self, index):
        image = Image.open(f"{index % 16}.jpg").convert("RGB")  # blame
        image = image.resize((48, 48))  # blame
        return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255, index % 4


def block(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


model = nn.Sequential(block(3, 16), block(16, 32), block(32, 64), nn.Flatten(), nn.Linear(2304, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
loader = DataLoader(Photos(), batch_size=16, shuffle=True)


def train_one_epoch():
    running_loss = 0.0
    for images, labels in loader:  # blame
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        running_loss += loss.item()
    return running_loss / len(loader)


# %%
for epoch in range(2):
    print(epoch, train_one_epoch())
