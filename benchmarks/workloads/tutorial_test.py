# The tutorial's train and test functions. The test loader was given no batch size, so it has 1.
# Answer: time-outside-steps or small-batch

# %%
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)
training_data = TensorDataset(torch.rand(3840, 1, 28, 28), torch.randint(10, (3840,)))
test_data = TensorDataset(torch.rand(1280, 1, 28, 28), torch.randint(10, (1280,)))
train_dataloader = DataLoader(training_data, batch_size=64, shuffle=True)
test_dataloader = DataLoader(test_data)  # planted, blame
# twin: test_dataloader = DataLoader(test_data, batch_size=64)


class NeuralNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU())
        self.out = nn.Linear(512, 10)

    def forward(self, x):
        return self.out(self.hidden(x.flatten(1)))


def train(dataloader, model, loss_fn, optimizer):
    model.train()
    for batch, (X, y) in enumerate(dataloader):
        loss = loss_fn(model(X), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if batch % 20 == 0:
            print(f"loss: {loss.item():>7f}")


def test(dataloader, model, loss_fn):
    model.eval()
    test_loss, correct = 0, 0
    with torch.no_grad():
        for X, y in dataloader:  # blame
            pred = model(X)  # blame
            test_loss += loss_fn(pred, y).item()
            correct += (pred.argmax(1) == y).type(torch.float).sum().item()
    print(f"accuracy {correct / len(dataloader.dataset):.1%}, loss {test_loss / len(dataloader):f}")


model = NeuralNetwork()
loss_fn = nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

# %%
for epoch in range(3):
    print(f"Epoch {epoch + 1}")
    train(train_dataloader, model, loss_fn, optimizer)
    test(test_dataloader, model, loss_fn)  # blame
