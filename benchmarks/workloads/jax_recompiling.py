# A jitted update on batches that are each as long as their longest text.
# Answer: recompiling

# %%
import jax
import jax.numpy as jnp
import numpy as np

rng = np.random.default_rng(0)
params = {
    "embedding": jnp.asarray(rng.normal(size=(1000, 128))),
    "hidden": jnp.asarray(rng.normal(size=(128, 256)) * 0.1),
    "out": jnp.asarray(rng.normal(size=(256, 4)) * 0.1),
}
lengths = rng.integers(57, 65, size=120)
batches = [(rng.integers(1, 1000, (32, n)), rng.integers(4, size=32)) for n in lengths]


def loss_fn(params, tokens, labels):
    hidden = jax.nn.relu(params["embedding"][tokens] @ params["hidden"])
    logits = jnp.mean(hidden, axis=1, where=tokens[..., None] > 0) @ params["out"]
    return -jnp.mean(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, 4))


@jax.jit
def train_step(params, tokens, labels):
    loss, grads = jax.value_and_grad(loss_fn)(params, tokens, labels)
    return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads), loss


# %%
total = 0.0
for tokens, labels in batches:
    # twin: tokens = np.pad(tokens, [(0, 0), (0, 64 - tokens.shape[1])])
    params, loss = train_step(params, tokens, labels)  # blame
    total += loss.item()
