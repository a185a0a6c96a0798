"""What the cells in a Paddle kernel take for granted."""

# Paddle records no shapes, so iteration n shows in a trace by its label.
PADDLE = """
import os, sys, threading, time, warnings
import numpy as np
import paddle
import profmagic
from paddle import nn
from paddle.profiler import Profiler, RecordEvent
warnings.filterwarnings("ignore", "AmpScaler can only|To copy construct")  # With or without us.

class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(7, 6), nn.Linear(6, 1)
        self.middle = nn.Sequential(nn.ReLU(), nn.Dropout(0.1))

    def forward(self, x):
        return self.fc2(self.middle(self.fc1(x)))

class Samples(paddle.io.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return np.ones(7, "float32"), np.ones(1, "float32")

def fresh():
    global model, opt
    paddle.seed(0)
    model = Net()
    opt = paddle.optimizer.Adam(parameters=model.parameters())

def batch(n):
    with profmagic.label(f"batch {n}"):
        return paddle.ones([100 + n, 7])

def train_step(n):
    model(batch(n)).sum().backward()
    opt.step()
    opt.clear_grad()

def train(count):
    for n in range(count):
        train_step(n)

def infer(count):
    for n in range(count):
        model(batch(n))

def iterations(profile):
    return sorted(int(name[6:]) for name in profile.events().name if name.startswith("batch "))

def calls(profile, name):
    return int((profile.events().name == name).sum())

def own_profiler(**options):
    return Profiler(on_trace_ready=lambda _: None, **options)

def holds_a_matmul(profiler):
    profiler.export("own.json")
    with open("own.json") as file:
        return "matmul" in file.read()

def patchable():
    owners = [nn.Layer, Profiler, RecordEvent, paddle.base.core.eager, paddle.amp.GradScaler]
    owners += [paddle.optimizer.Optimizer, paddle.optimizer.Adam, paddle.optimizer.SGD]
    owners += paddle.io.dataloader.dataloader_iter._DataLoaderIterBase.__subclasses__()
    owners.append(paddle.jit.dy2static.program_translator.StaticFunction)
    return [dict(vars(each)) for each in owners]
"""
