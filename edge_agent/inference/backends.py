"""What runs the graph."""

from pathlib import Path

import numpy as np

from calibration.heads import Heads, Outputs
from edge_agent.inference.bundle import Bundle
from edge_agent.inference.scorer import Detector


class OnnxRuntime:
    name = "cpu"

    def __init__(self, graph: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def __call__(self, features: np.ndarray, context: np.ndarray, heads: Heads) -> Outputs:
        return Outputs(
            *self._session.run(Outputs._fields, {"features": features, "context": context, **heads._asdict()})
        )


def load_detector(folder: Path, backend: str = "auto") -> Detector:
    bundle = Bundle.load(folder)
    model = OnnxRuntime(bundle.graph)
    return Detector(model, bundle.layout, bundle.heads, bundle.published_threshold, bundle.graph_hash, model.name)
