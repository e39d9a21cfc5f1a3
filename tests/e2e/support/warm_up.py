"""Writes a request as a model's warm-up."""

from tools.harness.tensors import datatype_of, to_binary


def write_warm_up(folder, inputs):
    """A made-up request would not suit most of these models."""
    (folder / "warmup").mkdir()
    entries = []
    for index, (name, value) in enumerate(inputs.items()):
        (folder / "warmup" / str(index)).write_bytes(to_binary(value))
        kind = datatype_of(value).replace("BYTES", "STRING")
        fields = f'data_type: TYPE_{kind} dims: {list(value.shape)} input_data_file: "{index}"'
        entries.append(f'inputs {{ key: "{name}" value {{ {fields} }} }}')
    (folder / "config.pbtxt").write_text(f'model_warmup {{ name: "first" {" ".join(entries)} }}')
