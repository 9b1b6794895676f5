"""A decorated training step under tf.distribute, in processes of its own."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]


def run_together(*argument_lists):
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context(tempfile.TemporaryFile()) for _ in argument_lists]
        processes = []
        for arguments, output in zip(argument_lists, outputs):
            command = [sys.executable, "-m", "integration.distributed_training", *map(str, arguments)]
            processes.append(stack.enter_context(subprocess.Popen(command, stdout=output, cwd=ROOT)))
            stack.callback(processes[-1].kill)
        assert [process.wait(timeout=300) for process in processes] == [0] * len(processes)
        for output in outputs:
            output.seek(0)
        return [json.load(output) for output in outputs]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def check(results):
    for way, result in results.items():
        np.testing.assert_allclose(result["actual"], result["expected"], rtol=1e-4, atol=1e-5, err_msg=way)
        passes = result["report"]["passes"]
        assert not [run for run in passes if run["error"]], way
        assert any(run["changed"] for run in passes), way


def test_mirrored_strategy():
    (results,) = run_together([])
    check(results)


def test_two_workers_train_to_the_same_weights_with_the_same_graphs():
    ports = free_ports(2)
    first, second = run_together([0, *ports], [1, *ports])
    check(first)
    check(second)
    assert any("CollectiveReduceV2" in text for text in first["on_distributed_values"]["functions"])
    for way in first:
        assert first[way]["actual"] == second[way]["actual"], way
        assert first[way]["functions"] == second[way]["functions"], way
