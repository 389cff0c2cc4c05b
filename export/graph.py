"""The network as an ONNX graph, with the heads' weights as inputs.

It is written out, not traced. A trace computes shapes at run time, transposes around every GRU and changes with
PyTorch's version. Here time is the first axis throughout, and the same weights always give the same bytes.
"""

import numpy as np
import onnx
import onnx.parser

from edge_agent.features.windows import Layout
from train.graph_weights import graph_weights
from train.network import SLACK_WEIGHT, Network

# Opset 17 and IR 8 load in ONNX Runtime 1.17 and TensorRT 10.
_GRAPH = """
<ir_version: 8, opset_import: ["": 17], producer_name: "cda-adn">
cda_adn (
    float[batch, {T}, {F}] features, float[batch, {T}, {C}] context, {habit_input}
    float[{L}, {FF}] input_weight, float[{FF}] input_bias, float[{L}, {FF}] output_weight, float[{FF}] output_bias
) => (
    float[batch, {T}, {F}] reconstruction, float[batch, {T}, {F}] decoded, float[batch, {T}, {L}] latents {habit_output}
) {{
    {habit_head}
    x = Transpose <perm = [1, 0, 2]> ({encoded})
    u = Transpose <perm = [1, 0, 2]> (context)

    # The first pass only provides the mean latent, so the states are averaged before the linear layer.
    given = Concat <axis = 2> (x, u)
    first_states = GRU <{gru}> (given, encoder_w, encoder_r, encoder_b)
    first_state = ReduceMean <axes = [0, 1], keepdims = 0> (first_states)
    first_summary = Gemm (first_state, latent_w, latent_b)
    input_head = Gemm (first_summary, input_weight, input_bias)
    input_stretch, input_shift = Split <axis = 1> (input_head)
    input_scale = Add (input_stretch, one)
    x_scaled = Mul (x, input_scale)
    x_adapted = Add (x_scaled, input_shift)

    encoder_input = Concat <axis = 2> (x_adapted, u)
    encoder_output = GRU <{gru}> (encoder_input, encoder_w, encoder_r, encoder_b)
    states = Squeeze (encoder_output, direction)
    projected = MatMul (states, latent_w)
    c = Add (projected, latent_b)

    # A softmax ignores the attention layer's bias.
    relevance = MatMul (c, attention_w)
    attention = Softmax <axis = 0> (relevance)
    emphasis = Mul (attention, steps)
    attended = Mul (c, emphasis)
    decoder_input = Concat <axis = 2> (attended, u)
    decoder_output = GRU <{gru}> (decoder_input, decoder_w, decoder_r, decoder_b)
    decoder_states = Squeeze (decoder_output, direction)
    unbiased = MatMul (decoder_states, feature_w)
    y = Add (unbiased, feature_b)

    summary = ReduceMean <axes = [0], keepdims = 0> (c)
    output_head = Gemm (summary, output_weight, output_bias)
    output_stretch, output_shift = Split <axis = 1> (output_head)
    output_scale = Add (output_stretch, one)
    y_scaled = Mul (y, output_scale)
    y_adapted = Add (y_scaled, output_shift)

    reconstruction = Transpose <perm = [1, 0, 2]> (y_adapted)
    decoded = Transpose <perm = [1, 0, 2]> (y)
    latents = Transpose <perm = [1, 0, 2]> (c)
}}
"""
_HABIT_HEAD = """
    habit_stretch, habit_shift = Split <axis = 2> (habit_heads)
    habit_scale = Add (habit_stretch, one)
    features_scaled = Mul (features, habit_scale)
    excess = Add (features_scaled, habit_shift)
    distance = Abs (excess)
    grown = Add (distance, one)
    shrunk = Log (grown)
    side = Sign (excess)
    signed = Mul (shrunk, side)
    adapted = LeakyRelu <alpha = {slack}> (signed)
"""


def onnx_graph(network: Network, layout: Layout) -> bytes:
    width = len(layout.features)
    sizes = {
        "T": layout.steps,
        "F": width,
        "FF": 2 * width,
        "C": len(layout.context),
        "L": network.to_mean.out_features,
    }
    gru = f"hidden_size = {network.encoder.hidden_size}, linear_before_reset = 1"
    model = onnx.parser.parse_model(_GRAPH.format(**sizes, **_habit_parts(layout), gru=gru))
    constants = {
        **graph_weights(network),
        "one": np.array(1, np.float32),
        "steps": np.array(layout.steps, np.float32),
        "direction": np.array([1], np.int64),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def _habit_parts(layout: Layout) -> dict[str, str]:
    if not layout.has_habit_heads:
        return {"habit_input": "", "habit_output": "", "habit_head": "", "encoded": "features"}
    return {
        "habit_input": f"float[batch, {layout.steps}, {2 * len(layout.features)}] habit_heads,",
        "habit_output": f", float[batch, {layout.steps}, {len(layout.features)}] adapted",
        "habit_head": _HABIT_HEAD.format(slack=SLACK_WEIGHT),
        "encoded": "adapted",
    }
