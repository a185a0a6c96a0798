"""TensorFlow is not recorded. A cell gets the ledger, and its own profiles open."""

import os

import pytest
from support import Kernel, finding, ids, missing

PRELUDE = """
import time
import numpy as np
import profmagic
import tensorflow as tf
weights = tf.ones((64, 32))
layer = tf.function(lambda x: tf.nn.relu(x @ weights))
"""


@pytest.fixture(scope="module")
def tensorflow(tmp_path_factory):
    if not (folder := os.environ.get("PROFMAGIC_TEST_TENSORFLOW")):
        missing("PROFMAGIC_TEST_TENSORFLOW names no folder; see docs/development.md")
    quiet = {"TF_CPP_MIN_LOG_LEVEL": "3", "KERAS_BACKEND": "tensorflow"}
    with Kernel(tmp_path_factory.mktemp("kernel"), PRELUDE, PYTHONPATH=folder, **quiet) as kernel:
        yield kernel


@pytest.mark.parametrize("beside", ["", "import torch"])
def test_a_cell_gets_the_ledger_and_is_told_how_to_see_operators(tensorflow, beside):
    tensorflow.run(beside)
    summary = tensorflow.profile(
        "for n in range(12):\n    layer(tf.ones((8, 64))); time.sleep(0.01)"
    )
    assert summary["cell"]["steps"] == 12
    assert tensorflow.value("p.source().calls.tolist()") == [13, 12]
    assert ids(summary) == ["no-operators"]
    assert "tf.profiler.experimental.Profile" in finding(summary, "no-operators")


def test_a_keras_model_that_the_cell_makes_is_known_for_tensorflows(tensorflow):
    tensorflow.run("import keras")
    summary = tensorflow.profile("""
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(np.ones((64, 4)), np.ones((64, 1)), batch_size=8, verbose=0)
    """)
    assert "tf.profiler" in finding(summary, "no-operators")


def test_a_cell_of_torchs_is_not_taken_for_tensorflows(tensorflow):
    tensorflow.run("import torch; batches = tf.data.Dataset.range(9)")
    summary = tensorflow.profile("for n in batches:\n    torch.ones(8, 8).sum()")
    assert "no-operators" not in ids(summary)


def test_the_profile_that_the_advice_makes_opens(tensorflow):
    tensorflow.run("""
        def slowly():
            for n in range(9):
                time.sleep(0.1)
                yield np.ones((8, 64), "float32")
        data = iter(tf.data.Dataset.from_generator(slowly, output_signature=tf.TensorSpec((8, 64))))
        layer(next(data))
        with tf.profiler.experimental.Profile("logs"):
            for n in range(4):
                with tf.profiler.experimental.Trace("train", step_num=n):
                    layer(next(data)).numpy()
        %profile_open logs -o p --quiet
    """)
    summary = tensorflow.value("p.summary()")
    calls = tensorflow.value("p.operators().set_index('name').calls.to_dict()")
    assert [step["step"] for step in summary["steps"]] == [0, 1, 2, 3]
    assert [count for name, count in calls.items() if "MatMul" in name] == [4]
    assert ids(summary, "warning") == ["input-bound"]
    assert not any(word in str(summary["findings"]).lower() for word in ("torch", "jax"))
