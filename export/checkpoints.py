"""A checkpoint as a bundle, and its target site as a profile. This half of the export needs torch and onnx."""

from edge_agent.errors import UserError
from edge_agent.inference.backends.onnx_runtime import OnnxRuntime
from edge_agent.inference.bundle import Bundle
from edge_agent.site.learning import site_from
from edge_agent.site.site import Site
from export.graph import onnx_graph
from export.parity import check_parity
from train.checkpoint import Checkpoint


def bundle_of(checkpoint: Checkpoint) -> Bundle:
    """An adapted checkpoint's heads are its target's, so that every refit on the device starts from them."""
    graph = onnx_graph(checkpoint.network, checkpoint.layout)
    bundle = Bundle(graph, checkpoint.layout, checkpoint.detector().heads, checkpoint.scoring)
    check_parity(OnnxRuntime(graph), checkpoint.run, bundle, ("ONNX Runtime", "PyTorch"))
    return bundle


def profile_of(checkpoint: Checkpoint, bundle: Bundle) -> Site:
    if checkpoint.target is None:
        raise UserError("the checkpoint has no target site; make one with edge-train adapt --target")
    site = site_from(checkpoint.target.seen)
    site.heads, site.graph_hash = checkpoint.target.heads, bundle.graph_hash
    return site
