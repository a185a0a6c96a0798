# A data set that looks each word up in a list.
# Answer: python-bound or input-bound

# %%
import random

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)
words = [f"word{n}" for n in range(4000)]
reviews = [(" ".join(random.choices(words, k=24)), n % 2) for n in range(1920)]


class Reviews(Dataset):
    def __init__(self, rows, vocabulary):
        self.rows, self.vocabulary = rows, vocabulary
        # twin: self.numbers = {word: n for n, word in enumerate(vocabulary)}

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        text, label = self.rows[index]
        tokens = text.lower().split()
        ids = [self.vocabulary.index(token) for token in tokens]  # planted, blame
        # twin: ids = [self.numbers[token] for token in tokens]
        return torch.tensor(ids), label


class Sentiment(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(len(words), 64)
        self.lstm = nn.LSTM(64, 128, batch_first=True)
        self.fc = nn.Linear(128, 2)

    def forward(self, ids):
        outputs, _ = self.lstm(self.embedding(ids))
        return self.fc(outputs[:, -1])


model = Sentiment()
optimizer = torch.optim.Adam(model.parameters())
loader = DataLoader(Reviews(reviews, words), batch_size=32, shuffle=True)

# %%
for ids, labels in loader:
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(ids), labels)
    loss.backward()
    optimizer.step()
