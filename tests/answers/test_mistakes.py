"""Each common mistake is named with its line, and its healthy twin is not."""

import pytest
from support import finding, ids, need_packages

from profmagic._analysis.findings.catalogue.mistakes import ENTRIES

MISTAKES = {id for id, _ in ENTRIES}

TORCH = """
import torch.nn.functional as F
from torch.utils.data import DataLoader
def mlp(*sizes):
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in zip(sizes, sizes[1:])]
    return nn.Sequential(*sum(layers, ())[:-1])
net, other, head = mlp(96, 256, 320, 96), mlp(96, 256, 320, 96), nn.Linear(96, 10)
adam, X = torch.optim.Adam(net.parameters()), torch.randn(2000, 96)
def learn(x):
    adam.zero_grad()
    net(x).sum().backward()
    adam.step()
def evaluate(model):
    model.eval()
    for x in X.split(200) * 3:
        model(x)
    model.train()

class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(50, 64), mlp(64, 512, 64)
    def forward(self, tokens, cache=None, attention_mask=None):
        queries = keys = self.mix(self.embed(tokens))[:, None]
        if cache is not None:
            cache.append(keys)
            keys = torch.cat(cache, 2)
        return F.scaled_dot_product_attention(queries, keys, keys)[:, 0, -1, :50]
decoder = Decoder().requires_grad_(False)
def generate(cache):
    tokens = new = torch.zeros(1, 12, dtype=torch.long)
    for _ in range(60):
        new = decoder(tokens if cache is None else new, cache).argmax(-1, keepdim=True)
        tokens = torch.cat([tokens, new], 1)
def padded(length, *tokens):
    masks = [(torch.arange(length) < each).long() for each in tokens]
    return DataLoader([{"attention_mask": each} for each in masks] * 9, len(tokens))
"""

JAX = """
import jax, jax.numpy as jnp
w = jnp.ones((8, 8))
def loss(w): return jnp.mean(jnp.tanh(jnp.tanh(w @ w + 1) @ w) ** 2)
def update(w): return w - 0.1 * jax.grad(loss)(w)
def update_by_layer(w):
    w = update(w)
    return update(w)
jitted_loss, jitted_update = jax.jit(loss), jax.jit(update)
@jax.jit
def logging_update(w):
    jax.debug.callback(lambda _: None, w[0, 0])
    return update(w)
for each in update, jitted_update, logging_update, jax.grad(jitted_loss): each(w * 2)
"""

# The cell, the finding, a part of its line, and a part of its words.
PLANTED = {
    "a loader of single samples": (
        "loader = DataLoader(X[:60], batch_size=1)\nfor x in loader:\n    learn(x)",
        *("small-batch", "batch_size=1", "Raise the batch size"),
    ),
    "single samples by index": (
        "for i in range(60):\n    x = X[i]\n    learn(x)",
        *("small-batch", "for i in", "Stack the samples"),
    ),
    "single samples in a comprehension": (
        "with torch.no_grad():\n    results = [net(x) for x in X[:200]]",
        *("small-batch", "results =", "Stack the samples"),
    ),
    "single samples in a closure": (
        "for x in DataLoader(X[:60]):\n    adam.step(lambda: net(x).sum().backward())",
        *("small-batch", "for x in", "1 sample at a time"),
    ),
    "inference with gradients": (
        "evaluate(net)",
        *("needless-gradients", "model(x)", "eval() does not turn gradients off"),
    ),
    "evaluation with gradients": (
        "for x in X.split(200):\n    learn(x)\nevaluate(net)",
        *("needless-gradients", "model(x)", "The evaluation runs"),
    ),
    "layers that are not frozen": (
        "sgd = torch.optim.SGD(head.parameters())\nfor x in X.split(200):\n"
        "    head(net(x)).sum().backward()\n    sgd.step()",
        *("needless-gradients", "backward()", "requires_grad_(False)"),
    ),
    "no cache": ("generate(None)", "no-kv-cache", "decoder(", "keys and values (a KV cache)"),
    "anomaly detection": (
        "with torch.autograd.set_detect_anomaly(True):\n    train(9)",
        *("anomaly-detection", "set_detect_anomaly", "It is set on line 1"),
    ),
    "padding in a loader": (
        "for batch in padded(200, 10, 30, 20):\n    decoder(batch['attention_mask'])",
        *("mostly-padding", "decoder(", "90% of the positions"),
    ),
    "padding in training": (
        "trained = Decoder()\nfor batch in padded(200, 10, 30, 20):\n"
        "    scores = trained(batch['attention_mask'])\n    scores.sum().backward()",
        *("mostly-padding", "trained(", "90% of the positions"),
    ),
    "padding in a call": (
        "mask = (torch.arange(200) < 50).repeat(3, 1)\nfor _ in range(9):\n"
        "    decoder(mask.long(), attention_mask=mask)",
        *("mostly-padding", "decoder(", "75% of the positions"),
    ),
}

HEALTHY = {
    "a fair batch": "for x in DataLoader(X, 32):\n    learn(x)",
    "a data set of four": "for _ in range(60):\n    learn(X[:4])",
    "single samples that are not the cause": (
        "for x in X[:60].split(1):\n    time.sleep(0.02)\n    head(x.detach())"
    ),
    "a rollout": (
        "state = X[0]\nwith torch.no_grad():\n    for noise in X[:60]:\n"
        "        state = net(state) + noise"
    ),
    "inference without gradients": "with torch.no_grad():\n    evaluate(net)",
    "evaluation without gradients": (
        "for x in X.split(200):\n    learn(x)\nwith torch.no_grad():\n    evaluate(net)"
    ),
    "one backward pass for all": (
        "total = 0\nfor x in X.split(200):\n    total += net(x).sum()\ntotal.backward()"
    ),
    "layers updated by hand": (
        "sgd = torch.optim.SGD(head.parameters())\nfor x in X.split(200):\n"
        "    head(other(x)).sum().backward()\n    sgd.step()\n"
        "    [each.data.add_(each.grad, alpha=0) for each in other.parameters()]"
    ),
    "a list too long for its shapes": (
        "deep = mlp(*[96] + [99, 98] * 10 + [96])\n"
        "groups = [{'params': each.parameters()} for each in (deep, head)]\n"
        "fused = torch.optim.Adam(groups, fused=True)\n"
        "for x in X.split(200):\n    head(deep(x)).sum().backward()\n    fused.step()"
    ),
    "a cache": "generate([])",
    "little padding": "for batch in padded(30, 10, 30, 20):\n    decoder(batch['attention_mask'])",
    "padding that is cut off": (
        "for batch in padded(200, 10, 30, 20):\n    decoder(batch['attention_mask'][:, :30])"
    ),
}


@pytest.fixture(scope="module")
def kernel(module_kernel):
    module_kernel.run(TORCH + "fresh()")
    return module_kernel


def named(summary):
    return [each for each in summary["findings"] if each["id"] in MISTAKES]


@pytest.mark.parametrize("name", PLANTED)
def test_a_mistake_is_named_with_its_line(kernel, name):
    cell, id, source, words = PLANTED[name]
    summary = kernel.profile(cell)
    (found,) = named(summary)
    assert (found["id"], found["severity"]) == (id, "warning")
    assert source in found["where"]["source"]
    assert words in finding(summary, id)
    if found["saving_us"] is not None:
        assert 0 < found["saving_us"] < max(step["duration_us"] for step in summary["steps"])


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_twin_is_left_alone(kernel, name):
    assert named(kernel.profile(HEALTHY[name])) == []


def test_a_stall_elsewhere_does_not_shrink_the_saving_in_the_cell(kernel):
    cell = """
        sgd = torch.optim.SGD(head.parameters())
        for i, x in enumerate(X.split(200) * 4):
            head(net(x)).sum().backward()
            sgd.step()
            if i == 30: time.sleep(0.05)
    """
    (found,) = named(kernel.profile(cell))
    assert found["saving_us"] > 0
    assert found["cell_saving_us"] == pytest.approx(40 * found["saving_us"])


def test_what_may_be_meant_is_only_noted(kernel):
    target = "for x in X.split(200):\n    learn(x + other(other(x)).detach())"
    uneven = "for batch in padded(200, 5, 200, 5, 5):\n    decoder(batch['attention_mask'])"
    for cell, id in ((target, "needless-gradients"), (uneven, "mostly-padding")):
        assert [(each["id"], each["severity"]) for each in named(kernel.profile(cell))] == [
            (id, "info")
        ]


def test_counting_padding_runs_no_operator_and_bears_any_mask(kernel):
    kernel.run("""
        class Ignores(nn.Linear):
            def forward(self, x, attention_mask): return x + 1
        ignores, ones = Ignores(1, 1), torch.ones(3, 8)
        hollow = torch.ones(300, 800); hollow.untyped_storage().resize_(0)
        masks = [ones, ones.T, ones.to("meta"), ones.to_sparse(), ones[:0], ones.half(), hollow, 1]
    """)
    kernel.profile("for _ in range(9):\n    for mask in masks: ignores(ones, attention_mask=mask)")
    names = set(kernel.value("list(p.operators().name)"))
    assert names <= {
        "aten::add",
        "aten::to",
        "aten::_to_copy",
        "aten::copy_",
        "aten::empty_strided",
    }
    kernel.profile(
        "for _ in range(9): torch.vmap(lambda m: ignores(m, attention_mask=m))(ones[None])"
    )
    assert not kernel.value("len(nn.modules.module._global_forward_hooks)")


def test_jax_outside_jit(kernel):
    need_packages("jax")
    kernel.run(JAX)

    def profile(call):
        return kernel.profile(f"for _ in range(9):\n    {call}", "--backend jax")

    summary = profile("update_by_layer(w)")
    assert "decorate it with @jax.jit" in finding(summary, "not-jitted")
    assert named(summary)[0]["where"]["source"] == "update_by_layer(w)"
    assert "jax.jit goes outermost" in finding(profile("jax.grad(jitted_loss)(w)"), "not-jitted")
    for call in ("jitted_update(w * 2)", "logging_update(w)"):
        assert "not-jitted" not in ids(profile(call))
