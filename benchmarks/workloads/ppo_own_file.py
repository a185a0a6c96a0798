# PPO on an environment in the user's own file, which measures its distances in plain Python.
# Answer: python-bound

# %% arena.py
import math

import numpy as np


class Arena:
    """Several agents, each of which senses how far it is from the nearest rock of each kind."""

    def __init__(self, agents):
        self.position = np.zeros((agents, 2))
        self.rocks = np.random.uniform(-5, 5, (8, 100, 2))

    def observe(self):
        seen = np.full((len(self.position), 8), np.inf)  # planted
        for agent, (x, y) in enumerate(self.position.tolist()):  # planted
            for kind, rocks in enumerate(self.rocks.tolist()):  # planted
                for a, b in rocks:  # planted, blame
                    distance = math.hypot(a - x, b - y)  # planted, blame
                    seen[agent, kind] = min(seen[agent, kind], distance)  # planted, blame
        # twin: x, y = self.position.T[:, :, None, None]
        # twin: squares = (self.rocks[..., 0] - x) ** 2 + (self.rocks[..., 1] - y) ** 2
        # twin: seen = np.sqrt(squares.min(2))
        return seen.astype(np.float32)

    def step(self, actions):
        self.position += 0.1 * np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])[actions]
        observation = self.observe()
        return observation, observation.min(1)


# %%
import torch
from arena import Arena
from torch import nn
from torch.distributions import Categorical

torch.set_num_threads(1)
envs = Arena(16)
agent = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 5))
optimizer = torch.optim.Adam(agent.parameters(), lr=3e-4)


def policy_and_value(obs):
    out = agent(obs)
    return Categorical(logits=out[:, :4]), out[:, 4]


@torch.no_grad()
def collect(num_steps):
    obs, memory = torch.from_numpy(envs.observe()), []
    for _ in range(num_steps):
        policy, value = policy_and_value(obs)
        action = policy.sample()
        next_obs, reward = envs.step(action.numpy())
        memory.append((obs, action, policy.log_prob(action), value, torch.from_numpy(reward)))
        obs = torch.from_numpy(next_obs)
    obs, actions, logprobs, values, returns = map(torch.stack, zip(*memory, strict=True))
    for t in reversed(range(num_steps - 1)):
        returns[t] += 0.99 * returns[t + 1]
    return [each.flatten(0, 1) for each in (obs, actions, logprobs, returns - values, returns)]


def update(obs, actions, logprobs, advantages, returns):
    for _ in range(4):
        for batch in torch.randperm(len(obs)).chunk(4):
            policy, value = policy_and_value(obs[batch])
            ratio = (policy.log_prob(actions[batch]) - logprobs[batch]).exp()
            gain = torch.min(ratio * advantages[batch], ratio.clamp(0.8, 1.2) * advantages[batch])
            loss = 0.5 * (value - returns[batch]).square().mean() - gain.mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimizer.step()


# %%
for _iteration in range(10):
    update(*collect(32))
