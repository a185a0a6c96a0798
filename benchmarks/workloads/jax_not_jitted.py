# JAX's first tutorial, without the decorator on the update.
# Answer: not-jitted

# %%
import jax
import jax.numpy as jnp
import numpy as np

sizes = [196, 256, 256, 10]
params = [
    (jnp.asarray(np.random.randn(sizes[n], sizes[n + 1]) * 0.05), jnp.zeros(sizes[n + 1]))
    for n in range(3)
]
images = np.random.rand(150, 128, 196).astype("float32")
labels = np.eye(10, dtype="float32")[np.random.randint(10, size=(150, 128))]


def predict(params, x):
    for w, b in params[:-1]:
        x = jax.nn.relu(x @ w + b)
    w, b = params[-1]
    return jax.nn.log_softmax(x @ w + b)


def loss_fn(params, x, y):
    return -jnp.mean(predict(params, x) * y)


# twin: @jax.jit
def update(params, x, y):
    loss, grads = jax.value_and_grad(loss_fn)(params, x, y)  # blame
    return jax.tree.map(lambda p, g: p - 0.01 * g, params, grads), loss


# %%
losses = []
for x, y in zip(images, labels, strict=True):
    params, loss = update(params, x, y)  # blame
    losses.append(float(loss))
