# A GAN, with anomaly detection left on after the hunt for an in-place operation.
# Answer: anomaly-detection

# %%
import torch
from torch import nn
from torch.utils.data import DataLoader

torch.set_num_threads(1)


def mlp(*sizes):
    layers = []
    for n in range(len(sizes) - 1):
        layers += [nn.Linear(sizes[n], sizes[n + 1]), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers[:-1])


netG, netD = mlp(32, 128, 256, 196), mlp(196, 256, 128, 1)
optimizerG = torch.optim.Adam(netG.parameters(), lr=2e-4, betas=(0.5, 0.999))
optimizerD = torch.optim.Adam(netD.parameters(), lr=2e-4, betas=(0.5, 0.999))
criterion = nn.BCEWithLogitsLoss()
dataloader = DataLoader(torch.rand(3200, 196), batch_size=64, shuffle=True)
real_label, fake_label = torch.ones(64, 1), torch.zeros(64, 1)

# %%
torch.autograd.set_detect_anomaly(True)  # planted, blame
for _epoch in range(2):
    for real in dataloader:
        netD.zero_grad()
        fake = netG(torch.randn(64, 32)).tanh()
        errD = criterion(netD(real), real_label) + criterion(netD(fake.detach()), fake_label)
        errD.backward()
        optimizerD.step()

        netG.zero_grad()
        errG = criterion(netD(fake), real_label)
        errG.backward()
        optimizerG.step()
