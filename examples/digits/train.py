"""Trains the demo's classifier, and writes digits.onnx and samples.txt beside this file.

Needs scikit-learn. Both results are committed, so the demo does not.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent
DARKEST = 16
HELD_OUT = 100


def as_onnx(classifier: MLPClassifier) -> onnx.ModelProto:
    (w1, w2), (b1, b2) = classifier.coefs_, classifier.intercepts_
    weights = {"darkest": np.array(DARKEST), "w1": w1, "b1": b1, "w2": w2, "b2": b2}
    nodes = [
        helper.make_node("Div", ["pixels", "darkest"], ["scaled"], "scale"),
        helper.make_node("Flatten", ["scaled"], ["row"], "flatten"),
        helper.make_node("Gemm", ["row", "w1", "b1"], ["sums"], "hidden"),
        helper.make_node("Relu", ["sums"], ["features"], "relu"),
        helper.make_node("Gemm", ["features", "w2", "b2"], ["logits"], "classes"),
        helper.make_node("Softmax", ["logits"], ["probabilities"], "softmax"),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, [1, 8, 8])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [1, 10])],
        [numpy_helper.from_array(x.astype(np.float32), name) for name, x in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(
        pixels, labels, test_size=HELD_OUT, stratify=labels, random_state=0
    )
    classifier = MLPClassifier((48,), max_iter=1000, random_state=0).fit(train_x / DARKEST, train_y)
    print(f"accuracy on the held-out digits: {classifier.score(test_x / DARKEST, test_y):.0%}")
    onnx.save(as_onnx(classifier), HERE / "digits.onnx")
    np.savetxt(HERE / "samples.txt", np.column_stack([test_y, test_x]), fmt="%d")


if __name__ == "__main__":
    main()
