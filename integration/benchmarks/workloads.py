"""Models to time, each at a small and a large batch. Weights are random but seeded."""

import functools
import os
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers


class Workload(NamedTuple):
    fn: Any
    args: tuple
    state: tuple = ()  # Variables that a training step updates.

    @property
    def trains(self):
        return bool(self.state)


def floats(*shape):
    return tf.constant(np.random.normal(size=shape), tf.float32)


def integers(limit, *shape):
    return tf.constant(np.random.randint(limit, size=shape), tf.int32)


def application(name, size, batch):
    model = getattr(keras.applications, name)(weights=None, input_shape=(size, size, 3), classifier_activation=None)
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0  # One batch then sets the statistics.
            for weight in layer.trainable_weights:
                weight.assign(np.random.uniform(0.2, 0.8, weight.shape))
    model(128 + 60 * floats(4, size, size, 3), training=True)
    return Workload(lambda images: model(images, training=False), (128 + 60 * floats(batch, size, size, 3),))


def unet(batch):
    def block(x, width):
        return layers.Conv2D(width, 3, padding="same", activation="elu", bias_initializer="random_normal")(x)

    image = x = keras.Input((96, 96, 3))
    skips = []
    for width in (16, 32, 64):
        skips.append(block(block(x, width), width))
        x = layers.MaxPooling2D()(skips[-1])
    for skip in reversed(skips):
        x = layers.BatchNormalization()(layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x))
        x = block(layers.Concatenate()([x, skip]), skip.shape[-1])
    return Workload(keras.Model(image, layers.Conv2D(2, 1)(x)), (floats(batch, 96, 96, 3),))


def minilm(batch):
    """BERT in plain TensorFlow. With PRETRAINED=1 it has the weights of all-MiniLM-L6-v2 (sentence-transformers)."""
    stored = {}
    if os.environ.get("PRETRAINED"):
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        stored = load_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"))

    @functools.cache
    def weight(name, *shape):
        with tf.init_scope():
            return tf.Variable(stored[name] if stored else floats(*shape) * 0.05 + name.endswith("Norm.weight"))

    def dense(x, name, width):
        kernel = weight(f"{name}.weight", width, x.shape[-1])
        return tf.einsum("bti,oi->bto", x, kernel) + weight(f"{name}.bias", width)

    def norm(x, name):
        scale, shift = (weight(f"{name}.LayerNorm.{part}", 384) for part in ("weight", "bias"))
        return tf.nn.batch_normalization(x, *tf.nn.moments(x, [-1], keepdims=True), shift, scale, 1e-12)

    def embed(tokens, mask):
        x = tf.gather(weight("embeddings.word_embeddings.weight", 30522, 384), tokens)
        x = norm(x + weight("embeddings.position_embeddings.weight", 512, 384)[:64], "embeddings")
        for name in (f"encoder.layer.{number}" for number in range(6)):
            q, k, v = (
                tf.transpose(tf.reshape(dense(x, f"{name}.attention.self.{part}", 384), [-1, 64, 12, 32]), [0, 2, 1, 3])
                for part in ("query", "key", "value")
            )
            scores = tf.matmul(q, k, transpose_b=True) / 32**0.5 + (1 - mask[:, None, None]) * -1e4
            mixed = tf.reshape(tf.transpose(tf.nn.softmax(scores) @ v, [0, 2, 1, 3]), [-1, 64, 384])
            x = norm(x + dense(mixed, f"{name}.attention.output.dense", 384), f"{name}.attention.output")
            hidden = tf.nn.gelu(dense(x, f"{name}.intermediate.dense", 1536))
            x = norm(x + dense(hidden, f"{name}.output.dense", 384), f"{name}.output")
        return tf.reduce_sum(x * mask[..., None], 1)

    return Workload(embed, (1000 + integers(20000, batch, 64), tf.sequence_mask([50] * batch, 64, tf.float32)))


def tagger(batch):
    """A masked LSTM and a GRU over embeddings."""
    tokens = keras.Input((40,), dtype="int32")
    x = layers.LSTM(96, return_sequences=True)(layers.Embedding(2000, 48, mask_zero=True)(tokens))
    model = keras.Model(tokens, layers.Dense(5)(layers.GRU(64)(x)))
    return Workload(model, (integers(2000, batch, 40) * tf.sequence_mask([33] * batch, 40, tf.int32),))


def click_model(batch):
    """Embeddings of unequal heights, their pairwise products, and a multilayer perceptron."""
    ids = keras.Input((12,), dtype="int32")
    rows = keras.ops.stack([layers.Embedding(300 * (i + 1), 24)(ids[:, i]) for i in range(12)], 1)
    x = layers.Concatenate()([layers.Flatten()(each) for each in (rows, layers.Dot(2)([rows, rows]))])
    for width in (192, 96):
        x = layers.Activation("swish")(layers.LayerNormalization()(layers.Dense(width)(x)))
    return Workload(keras.Model(ids, layers.Dense(1)(x)), (integers(300, batch, 12),))


def oscillators(batch):
    """Runge-Kutta steps of the van der Pol equation."""

    def slope(state):
        position, speed = tf.unstack(state, axis=1)
        return tf.stack([speed, 0.8 * (1 - position**2) * speed - position], 1)

    def integrate(state):
        for _ in tf.range(40):
            a = slope(state)
            b = slope(state + 0.01 * a)
            c = slope(state + 0.01 * b)
            state += 0.02 / 6 * (a + 2 * b + 2 * c + slope(state + 0.02 * c))
        return state

    return Workload(integrate, (floats(batch, 2),))


def train_autoencoder(batch):
    stack = [keras.Input((200,))]
    for width in (256, 64, 256):
        stack += [layers.Dense(width, use_bias=False), layers.BatchNormalization(), layers.Activation("tanh")]
    model, optimizer = keras.Sequential([*stack, layers.Dense(200)]), keras.optimizers.AdamW(2e-4)
    optimizer.build(model.trainable_weights)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - x) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    return Workload(step, (floats(batch, 200),), (optimizer.iterations, *model.non_trainable_weights))


_MODELS = {
    "densenet121": (functools.partial(application, "DenseNet121", 128), 1, 8),
    "mobilenet_v3": (functools.partial(application, "MobileNetV3Small", 192), 1, 16),
    "xception": (functools.partial(application, "Xception", 128), 1, 8),
    "unet": (unet, 1, 8),
    "minilm": (minilm, 1, 8),
    "tagger": (tagger, 1, 64),
    "click_model": (click_model, 4, 1024),
    "oscillators": (oscillators, 16, 20000),
    "autoencoder": (train_autoencoder, 16, 512),
}
BUILDERS = {
    f"{name}_{batch}": functools.partial(builder, batch)
    for name, (builder, *batches) in _MODELS.items()
    for batch in batches
}


def build(name):
    keras.utils.set_random_seed(0)
    return BUILDERS[name]()
