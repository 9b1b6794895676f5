"""Let Keras's `fit` and `predict` run optimized steps."""

import keras
import numpy as np

import tf_grappler_py as grappler

x = np.random.normal(size=(256, 16)).astype("float32")
y = x.sum(axis=1, keepdims=True)
model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1)])

# With run_eagerly, Keras wraps the steps in no tf.function of its own.
model.compile(keras.optimizers.Adam(0.01), "mse", run_eagerly=True)
model.train_step = grappler.optimize(model.train_step)
losses = model.fit(x, y, epochs=5, verbose=0).history["loss"]
print(f"The loss fell from {losses[0]:.2f} to {losses[-1]:.2f}")
print(model.train_step.report)

model.predict_step = grappler.optimize(model.predict_step, freeze=True)
np.testing.assert_allclose(model.predict(x, verbose=0), model(x), atol=1e-4)
print(model.predict_step.report)
