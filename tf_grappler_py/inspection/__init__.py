"""What users can ask about a graph without changing it: its shapes and its memory."""

from tf_grappler_py.inspection.memory import GraphMemory
from tf_grappler_py.inspection.properties import GraphProperties, TensorProperties

__all__ = ["GraphMemory", "GraphProperties", "TensorProperties"]
