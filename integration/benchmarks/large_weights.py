"""The memory that freezing takes, for a model with gigabytes of weights, and whether the result is right.

python -m integration.benchmarks.large_weights [GIGABYTES]
"""

import sys

import tensorflow as tf

import tf_grappler_py as grappler
from integration.benchmarks.optimizer_cost import peak_megabytes
from tf_grappler_py.agreement import agreement

WIDTH = 4096


def main(gigabytes):
    kernels = [tf.Variable(tf.random.normal([WIDTH, WIDTH], stddev=WIDTH**-0.5)) for _ in range(int(16 * gigabytes))]
    scale, shift = (tf.Variable(tf.random.uniform([WIDTH], *limits)) for limits in ((0.8, 1.2), (-0.1, 0.1)))

    def model(x):
        for kernel in kernels:
            x = tf.tanh(x @ kernel * scale + shift)
        return x

    x = tf.random.normal([2, WIDTH])
    expected, loaded = model(x), peak_megabytes()
    frozen = grappler.optimize(model, freeze=True)
    verdict = agreement(expected, frozen(x))
    print(f"{len(kernels) / 16} GB of weights, {frozen.report.rules['fold_scale_and_shift']} scales folded into them")
    print(
        f"Peak memory: {loaded:.0f} MB loaded, {peak_megabytes() - loaded:.0f} MB more to freeze and run. It {verdict}."
    )
    return int(not verdict)


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 1))
