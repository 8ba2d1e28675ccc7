"""From Keras to ONNX or LiteRT. It runs in a process of its own, as both converters need TensorFlow and are noisy.

python -m gpnas.exporting.convert MODEL PLUGINS FORMAT SCRATCH OUT PRECISION
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpnas.errors import UserError
from gpnas.runtime.engines import FILES, input_name
from gpnas.runtime.predictor import BATCH
from gpnas.tasks.classification import Classifier

OPSET = 17
FLOAT, INT8, INT8_WEIGHTS = "float32", "int8", "int8 weights"
CHECK, CALIBRATION, EXPECTED = "check.npy", "calibration.npy", "expected.npy"  # in the scratch folder


def main(model_folder: str, plugin_folder: str, kind: str, scratch_folder: str, out: str, precision: str) -> None:
    """Whoever starts it has checked that the plug-ins are trusted."""
    model, scratch = Classifier.open(Path(model_folder), Path(plugin_folder), True), Path(scratch_folder)
    np.save(scratch / EXPECTED, np.concatenate(list(map(model.probabilities, batches(np.load(scratch / CHECK))))))
    examples = []
    if precision != FLOAT:
        for inputs in map(model.inputs, batches(np.load(scratch / CALIBRATION), 8)):
            examples.append({input_name(at): values for at, values in enumerate(inputs)})
    {"onnx": to_onnx, "litert": to_litert}[kind](model.network, examples, scratch, Path(out, FILES[kind]), precision)


def batches(stack: np.ndarray, size: int = BATCH) -> Iterator[np.ndarray]:
    return (stack[at : at + size] for at in range(0, len(stack), size))


def to_onnx(
    network: Any, examples: list[dict[str, np.ndarray]], scratch: Path, path: Path, precision: str = FLOAT
) -> None:
    import tf2onnx

    function, signature = _traced(network)
    plain = scratch / "float.onnx" if examples else path
    tf2onnx.convert.from_function(
        function, signature, OPSET, custom_op_handlers={"Erfc": (_erfc, [])}, output_path=str(plain)
    )
    if examples:
        from onnxruntime import quantization

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> Any:
                return examples.pop() if examples else None

        quantization.quant_pre_process(plain, scratch / "fused.onnx", skip_symbolic_shape=True)
        # ONNX Runtime cannot leave a convolution's activations as floats, but 16 bits are as good.
        narrow, kinds = precision == INT8, quantization.QuantType
        quantization.quantize_static(
            scratch / "fused.onnx", path, Reader(), per_channel=True, reduce_range=narrow,
            activation_type=kinds.QUInt8 if narrow else kinds.QUInt16, extra_options={"UseQDQContribOps": not narrow},
            op_types_to_quantize=["Conv", "MatMul", "Gemm", "Relu", "MaxPool", "Add"],
        )  # fmt: skip


def _erfc(graph: Any, node: Any, *_: Any) -> None:
    """TensorFlow's exact GELU uses it, and ONNX has only Erf."""
    one = graph.make_const(f"{node.name}/one", np.ones((), np.float32))
    error_function = graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], error_function.output[0]])


def to_litert(
    network: Any, examples: list[dict[str, np.ndarray]], scratch: Path, path: Path, precision: str = FLOAT
) -> None:
    import keras
    import tensorflow as tf

    function, signature = _traced(network)
    archive = keras.export.ExportArchive()
    archive.track(network)
    archive.add_endpoint("serve", function.python_function, signature)
    archive.write_out(str(scratch / "saved"))
    converter = tf.lite.TFLiteConverter.from_saved_model(str(scratch / "saved"), ["serve"])
    if precision != FLOAT:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == INT8:
        converter.representative_dataset = lambda: examples
    path.write_bytes(converter.convert())


def _traced(network: Any) -> tuple[Any, list[Any]]:
    import tensorflow as tf

    signature = [tf.TensorSpec(tensor.shape, name=input_name(at)) for at, tensor in enumerate(network.inputs)]
    return tf.function(lambda *inputs: network(inputs[0] if len(inputs) == 1 else list(inputs)), signature), signature


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except UserError as error:
        sys.exit(str(error))
