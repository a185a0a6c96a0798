# Keras on torch, with a callback that keeps a NumPy copy of the weights after every batch.
# Answer: memory-growth

# %%
import keras
import numpy as np
import torch

torch.set_num_threads(1)
x, y = np.random.rand(4096, 784).astype("float32"), np.random.randint(10, size=4096)
layers = [keras.layers.Dense(512, activation="relu"), keras.layers.Dense(10)]
model = keras.Sequential([keras.Input((784,)), *layers])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["acc"])


class Snapshots(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.weights = []

    def on_train_batch_end(self, batch, logs=None):
        self.weights.append(self.model.get_weights())  # planted, blame
        # twin: self.weights = [self.model.get_weights()]


# %%
history = model.fit(x, y, batch_size=64, epochs=2, validation_split=0.1, callbacks=[Snapshots()])
