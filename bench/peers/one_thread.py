"""The session that each of the other servers wraps. They find the model in $MODEL."""

import os

import onnxruntime

_options = onnxruntime.SessionOptions()
_options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["MODEL"], _options, ["CPUExecutionProvider"])
output_names = [output.name for output in session.get_outputs()]
