"""The reference material beside the checkout. A user's clone has none, and tests that need it skip."""

import functools
import importlib.util
import sys
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")


@functools.cache
def shared_module(path):
    """Such as `shared_module("corpus/load.py")`."""
    if not SHARED.is_dir():
        pytest.skip("needs ../shared", allow_module_level=True)
    spec = importlib.util.spec_from_file_location(f"shared_{Path(path).stem}", SHARED / path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
