"""Tree ensembles of millions of nodes, made in a second or two, and the scores that they must give."""

import numpy as np
from onnx import AttributeProto, TensorProto

from tools.harness import model_from_text

FEATURES = 20


def length_prefixed(number, raw):
    return bytes([number << 3 | 2]) + TensorProto(raw_data=raw).SerializeToString()[1:]


def encode(values, is_packed):
    """An attribute's type, and its list as it is on the wire."""
    if values.dtype.kind == "S":
        cells = np.strings.add(
            np.strings.add(b"\x4a", np.strings.str_len(values).astype("u1").view("S1")), values
        )
        return AttributeProto.STRINGS, cells.tobytes().replace(b"\0", b"")
    if values.dtype.kind == "f":
        kind, number, key, cells = AttributeProto.FLOATS, 7, 0x3D, values.view("u1").reshape(-1, 4)
    else:  # each integer is padded to three bytes
        digits = [values & 0x7F | 0x80, values >> 7 & 0x7F | 0x80, values >> 14]
        kind, number, key, cells = (
            AttributeProto.INTS,
            8,
            0x40,
            np.stack(digits, 1, dtype="u1", casting="unsafe"),
        )
    return kind, length_prefixed(number, cells.tobytes()) if is_packed else np.insert(
        cells, 0, key, 1
    ).tobytes()


class Forest:
    """Full trees, listed as skl2onnx does. With `classes`, each leaf lists every one and votes for one."""

    def __init__(self, trees, depth, classes=0):
        chance = np.random.default_rng(0)
        self.depth, self.classes, self.branches = depth, classes, 2**depth - 1
        shape = (trees, 2 * self.branches + 1)
        self.features = chance.integers(0, FEATURES, shape, "i4")
        self.thresholds = chance.random(shape, "f4")
        leaves = (trees, self.branches + 1)
        if classes:
            self.weights = np.eye(classes, dtype="f4")[chance.integers(0, classes, leaves)]
        else:
            self.weights = chance.random((*leaves, 1), "f4")

    def lists(self):
        tree, node = np.indices(self.features.shape, "i4")
        is_branch = node < self.branches
        weight_tree, leaf, target = np.indices(self.weights.shape, "i4")
        prefix = "class" if self.classes else "target"
        lists = {
            "nodes_treeids": tree,
            "nodes_nodeids": node,
            "nodes_featureids": self.features,
            "nodes_modes": np.where(is_branch, b"BRANCH_LEQ", b"LEAF"),
            "nodes_values": self.thresholds,
            "nodes_hitrates": np.ones_like(self.thresholds),
            "nodes_missing_value_tracks_true": np.zeros_like(node),
            "nodes_truenodeids": (2 * node + 1) * is_branch,
            "nodes_falsenodeids": (2 * node + 2) * is_branch,
            f"{prefix}_treeids": weight_tree,
            f"{prefix}_nodeids": leaf + self.branches,
            f"{prefix}_ids": target,
            f"{prefix}_weights": self.weights,
        }
        return {name: values.ravel() for name, values in lists.items()}

    def save(self, path, lists=None, is_packed=False):
        """Writes the bytes itself, since protobuf is slow with lists this long."""
        node = "y = ai.onnx.ml.TreeEnsembleRegressor(x)"
        if self.classes:
            labels = list(range(self.classes))
            node = f"label, y = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s={labels}>(x)"
        model = model_from_text(f"(float[N,{FEATURES}] x) => (float[N,M] y) {{ {node} }}")
        fields = [model.graph.node.pop().SerializeToString()]
        for name, values in (lists or self.lists()).items():
            kind, field = encode(values, is_packed)
            fields.append(
                length_prefixed(5, AttributeProto(name=name, type=kind).SerializeToString() + field)
            )
        graph = model.graph.SerializeToString() + length_prefixed(1, b"".join(fields))
        model.ClearField("graph")
        path.write_bytes(model.SerializeToString() + length_prefixed(7, graph))
        return path

    def scores(self, x):
        tree, row = np.indices((len(self.features), len(x)))
        at = np.zeros_like(tree)
        for _ in range(self.depth):
            at = 2 * at + 1 + (x[row, self.features[tree, at]] > self.thresholds[tree, at])
        return self.weights[tree, at - self.branches].cumsum(0)[-1]
