# Lightning, with a callback that counts the weights near zero one at a time.
# Answer: python-bound

# %%
import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = nn.functional.cross_entropy(self.net(x), y)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        x, y = batch
        self.log("val_loss", nn.functional.cross_entropy(self.net(x), y))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class Sparsity(L.Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        weights = module.net[0].weight.detach().flatten()
        small = sum(1 for weight in weights.tolist() if abs(weight) < 1e-3)  # planted, blame
        # twin: small = (weights.abs() < 1e-3).sum().item()
        module.log("sparsity", small / len(weights))


def loader(size):
    return DataLoader(TensorDataset(torch.randn(size, 512), torch.randint(10, (size,))), 128)


model, train_loader, val_loader = Classifier(), loader(5120), loader(512)
trainer = L.Trainer(max_epochs=2, accelerator="cpu", callbacks=[Sparsity()], logger=False)

# %%
trainer.fit(model, train_loader, val_loader)
