"""The infer route: every datatype, the ways to write a request, and the ways to get one wrong."""

import json
import subprocess

import numpy as np
import pytest
import tritonclient.http as triton
from onnx import TensorProto, helper

from support.wire import NEGATE, data_of, echo, pair, tensor
from tools.harness import InferError, Server, assert_same_bits, model_from_text, normal
from tools.harness.tensors import DTYPES, HEADER_LENGTH

MODELS = {
    **{name: echo(helper.np_dtype_to_tensor_dtype(dtype)) for name, dtype in DTYPES.items()},
    "negate": NEGATE,
    "grid": echo(TensorProto.FLOAT, ["N", "T"]),
    "cube": echo(TensorProto.FLOAT, ["N", "H", "W"]),
    "scalar": echo(TensorProto.FLOAT, []),
    "two": model_from_text(
        "(float[N,2] a, int64[N] b) => (float[N,2] minus, int64[N] size) { minus = Neg(a) size = Abs(b) }"
    ),
    "lookup": model_from_text("(int64[N] x) => (float[N] y) { y = Gather(t, x) }", {"t": normal(5)}),
}


@pytest.fixture(scope="module")
def server():
    with Server(MODELS, tcp=True) as running:
        yield running


def ask(server, model, body, binary=None):
    body = (
        body.encode()
        if isinstance(body, str)
        else body
        if isinstance(body, bytes)
        else json.dumps(body).encode()
    )
    headers = {} if binary is None else {HEADER_LENGTH: str(len(body))}
    return server.client.post(f"/v2/models/{model}/infer", body + (binary or b""), headers)


def spelled(datatype, text, count=1):
    """A request whose data is `text`, as it stands."""
    return json.dumps({"inputs": [tensor("?", [count], datatype)]}).replace('"?"', f"[{text}]")


def sized(size, shape, datatype="FP32", name="x"):
    return {"name": name, "shape": shape, "datatype": datatype, "parameters": {"binary_data_size": size}}


def awkward_values(datatype):
    dtype = DTYPES[datatype]
    if datatype == "BYTES":
        return np.array(["a\0b", "", "東京", "😀", '"\\/\n\t\x1b\x7f\x9b', "x" * 1000], object)
    if datatype == "BOOL":
        return np.array([True, False, True])
    random = np.frombuffer(np.random.default_rng(0).bytes(500 * dtype.itemsize), dtype)
    if dtype.kind in "iu":
        return np.concatenate([np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype), random])
    special = (
        [-0.0] if datatype == "BF16" else [-0.0, np.inf, -np.inf, np.nan]
    )  # numpy cannot read BF16 "NaN"
    with np.errstate(invalid="ignore"):
        return np.concatenate([np.array(special, dtype), random[np.isfinite(random)]])


@pytest.mark.parametrize("binary", [False, True], ids=["json", "binary"])
@pytest.mark.parametrize("datatype", DTYPES)
def test_every_datatype_comes_back_bit_for_bit(server, datatype, binary):
    x = awkward_values(datatype)

    assert_same_bits(server.infer(datatype, {"x": x}, binary=binary), {"y": x})
    assert server.infer(datatype, {"x": x[:0]}, binary=binary)["y"].shape == (0,)


@pytest.mark.parametrize(
    ("datatype", "sent", "answered"),
    [
        ("FP32", "0.96,555557.5,1e-50,-0,1E+2", "0.96,555557.5,0,-0.0,100"),
        ("FP32", 'null,NaN,"NaN",Infinity,"-Infinity"', '"NaN","NaN","NaN","Infinity","-Infinity"'),
        ("BF16", "1.5,null,-Infinity", '1.5,"NaN","-Infinity"'),
        ("FP64", "0.1,null,5e-324", '0.1,"NaN",5e-324'),
        (
            "INT64",
            "9007199254740993,3.0,1e3,-0,9007199254740993.00",
            "9007199254740993,3,1000,0,9007199254740993",
        ),
        ("UINT64", "18446744073709551615", "18446744073709551615"),
        ("BYTES", r'"\ud83d\ude00\u0000\/"', r'"😀\u0000/"'),
    ],
)
def test_values_are_read_and_printed_exactly(server, datatype, sent, answered):
    reply = ask(server, datatype, spelled(datatype, sent, sent.count(",") + 1))

    assert f'"data":[{answered}]' in reply.body.decode()


ORDINARY = {
    "keys reversed": json.dumps({"inputs": [dict(reversed(tensor([1, 2], [1, 2]).items()))], "id": ""}),
    "nested data": {"inputs": [tensor([[1, 2]], [1, 2])]},
    "bom and crlf": b"\xef\xbb\xbf"
    + json.dumps(json.loads(pair()), indent="\t").replace("\n", "\r\n").encode(),
    "unknown keys": pair(model_name="other", extra={"data": [{"inputs": []}]}, parameters={"trace": "on"}),
    "nulls": {"id": None, "outputs": None, "inputs": [tensor([1, 2], [1, 2], parameters=None)]},
    "no outputs listed": pair(outputs=[]),
    "escaped key": pair().replace(b'"name"', rb'"n\u0061me"'),
    "lower case type": pair().replace(b"FP32", b"fp32"),
    "schedule": pair(parameters={"priority": 2**64 - 1, "timeout": 2**64 - 1, "sequence_id": 7}),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_variety_gives_the_same_reply(server, name):
    reply = ask(server, "negate", ORDINARY[name])

    assert reply.headers["Content-Type"] == "application/json"
    assert reply.json() == {
        "model_name": "negate",
        "model_version": "1",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 2], "data": [-1, -2]}],
    }


def test_the_id_is_echoed_as_text(server):
    assert ask(server, "negate", pair(id='a"\0\r\n東')).json()["id"] == 'a"\0\r\n東'


@pytest.mark.parametrize("data", [[7], 7])
def test_a_scalar_has_an_empty_shape(server, data):
    output = ask(server, "scalar", {"inputs": [tensor(data, [])]}).json()["outputs"][0]

    assert (output["shape"], output["data"]) == ([], [7])


def test_a_bare_example_gets_a_bare_answer(server):
    answer = server.infer("two", {"a": np.float32([1, 2]), "b": np.array(-3)})

    assert (answer["minus"].tolist(), answer["size"].tolist()) == ([-1, -2], 3)


def test_a_vector_input_also_takes_a_column(server):
    assert server.infer("two", {"a": normal(2, 2), "b": np.array([[-3], [4]])})["size"].tolist() == [3, 4]


def test_json_and_binary_tensors_mix_in_the_order_asked(server):
    request = {
        "outputs": [{"name": "size"}, {"name": "minus", "parameters": {"binary_data": False}}],
        "inputs": [sized(8, [1], "INT64", "b"), tensor([1, 2], [1, 2], name="a")],
        "parameters": {"binary_data_output": True},
    }

    reply = ask(server, "two", request, np.int64(-3).tobytes())

    assert reply.headers["Content-Type"] == "application/octet-stream"
    assert [(output["name"], "data" in output) for output in reply.json()["outputs"]] == [
        ("size", False),
        ("minus", True),
    ]
    assert reply.outputs()["size"].tolist() == [3]


def test_binary_tensors_may_start_anywhere(server):
    inputs = [sized(0, [0, 2], name="a"), sized(0, [0], "INT64", "b")]
    assert ask(server, "two", {"inputs": inputs}, b"").outputs()["size"].shape == (0,)
    for padding in [1, 2, 3, 5000]:
        text = json.dumps({"inputs": [sized(8, [2])]}) + " " * padding
        assert data_of(ask(server, "FP32", text, np.float32([1, 2]).tobytes())) == [1, 2]


@pytest.mark.parametrize(("model", "shape"), [("negate", (3, 2)), ("grid", (1, 6)), ("FP32", (6,))])
def test_a_raw_body_is_the_only_input(server, model, shape):
    assert ask(server, model, b"", normal(6).tobytes()).outputs()["y"].shape == shape


def test_bytes_that_are_not_text_need_a_binary_reply(server):
    assert ask(server, "BYTES", b"", b"\xff\0").body.endswith(b"\2\0\0\0\xff\0")
    with pytest.raises(InferError, match='400: output "y" is not UTF-8'):
        ask(server, "BYTES", {"inputs": [sized(5, [1], "BYTES")]}, b"\1\0\0\0\xff").checked()


def one(*arguments, **options):
    return {"inputs": [tensor(*arguments, **options)]}


BAD = {
    "empty": ("FP32", b"", None, "400: .*empty"),
    "not json": ("FP32", "x=1", None, "400: expected an object"),
    "utf-16": ("FP32", pair().decode().encode("utf-16"), None, "400: .*UTF-16"),
    "no inputs": ("FP32", {"instances": [1]}, None, '400: expected "inputs"'),
    "inputs twice": ("negate", pair()[:-1] + b',"inputs":[]}', None, '400: "inputs" is given twice'),
    "trailing text": ("negate", pair() + b"{}", None, "400: expected the end"),
    "trailing comma": ("FP32", spelled("FP32", "1,"), None, '400: input "x": expected a value'),
    "deep data": ("FP32", spelled("FP32", "[" * 100_000), None, '400: input "x": .*nested'),
    "deep extra": ("FP32", '{"a":' * 100_000, None, "400: .*nested"),
    "too few": ("FP32", one([1], [2]), None, '400: input "x": expected 2 values .* has 1'),
    "too many": ("FP32", one([1, 2, 3], [2]), None, '400: input "x": expected 2 values .* has 3'),
    "huge shape": ("FP32", one([1], [2**40]), None, f'400: input "x": expected {2**40} values'),
    "negative": ("grid", one([1], [-1, 16]), None, '400: input "x": .*not negative.* -1'),
    "negative, name last": (
        "grid",
        '{"inputs":[{"shape":[-1],"datatype":"FP32","name":"x"}]}',
        None,
        '400: input "x"',
    ),
    "overflow": ("grid", one([1], [2**32, 2**32]), None, '400: input "x": .*4294967296'),
    "past 64 bits": ("FP32", one([1], [2**64]), None, '400: input "x": .*shape'),
    "nine axes": ("FP32", one([1], [1] * 9), None, '400: input "x": .*at most 8'),
    "wrong extent": (
        "negate",
        one([1, 2, 3], [1, 3]),
        None,
        r'400: input "x": expected shape \[-1,2\], but got \[1,3\]',
    ),
    "wrong rank": ("negate", one([1, 2], [1, 1, 2]), None, '400: input "x": expected shape'),
    "wrong type": ("FP32", one([1], None, "FP64"), None, '400: input "x": expected datatype FP32'),
    "unknown input": ("two", one([1], name="c"), None, '400: input "c": .*"a", "b"'),
    "zero in name": ("FP32", one([1], name="x\0"), None, r'400: input "x\\x00": .*no such input'),
    "long name": ("FP32", one([1], name="東" * 5000), None, "400: input .*no such input"),
    "missing input": (
        "two",
        one([1, 2], [1, 2], name="a"),
        None,
        '400: input "b" is missing: expected INT64',
    ),
    "repeated input": ("FP32", {"inputs": [tensor([1])] * 2}, None, '400: input "x": .*twice'),
    "no name": ("FP32", {"inputs": [{"shape": []}]}, None, r'400: inputs\[0\]: expected a "name"'),
    "no data": ("FP32", one(None, [1]), None, '400: input "x": .*neither'),
    "both": ("FP32", one([1], parameters={"binary_data_size": 4}), bytes(4), '400: input "x": .*both'),
    "unknown output": ("negate", pair(outputs=[{"name": "z"}]), None, '400: output "z": .*"y"'),
    "repeated output": ("negate", pair(outputs=[{"name": "y"}] * 2), None, '400: output "y": .*twice'),
    "size against shape": ("FP32", {"inputs": [sized(4, [2])]}, bytes(4), '400: input "x": expected 8 bytes'),
    "bytes missing": ("FP32", {"inputs": [sized(8, [2])]}, bytes(7), '400: input "x": .*only 7'),
    "bytes left over": ("FP32", {"inputs": [sized(8, [2])]}, bytes(9), "400: expected 8 bytes .* got 9"),
    "string overruns": (
        "BYTES",
        {"inputs": [sized(5, [1], "BYTES")]},
        b"\xff\xff\xff\xffa",
        '400: input "x"',
    ),
    "string count": (
        "BYTES",
        {"inputs": [sized(4, [2**40], "BYTES")]},
        bytes(4),
        '400: input "x": .*holds 1',
    ),
    "bool byte": ("BOOL", {"inputs": [sized(1, [1], "BOOL")]}, b"\2", '400: input "x": .*0 or 1'),
    "raw, two inputs": ("two", b"", bytes(8), "400: .*has 2"),
    "raw, odd size": ("negate", b"", bytes(12), '400: input "x": expected 8 bytes'),
    "raw, free axes": ("cube", b"", bytes(8), '400: input "x": .*free axes'),
    "bad index": ("lookup", one([5], None, "INT64"), None, "400: .*Gather"),
    "numeric id": ("negate", pair(id=1), None, '400: expected a string for "id"'),
    "timeout": ("negate", pair(parameters={"timeout": -1}), None, "400: .*microseconds"),
    "priority": ("negate", pair(parameters={"priority": "high"}), None, '400: .*"priority"'),
    "reserved": ("negate", pair(parameters={"triton_x": 1}), None, "400: .*reserved"),
    "sequence": ("negate", pair(parameters={"sequence_id": -7}), None, '400: .*"sequence_id"'),
    "shared memory": (
        "FP32",
        one(None, [1], parameters={"shared_memory_region": "r"}),
        None,
        "501: .*shared",
    ),
    "unknown model": ("nobody", pair(), None, "404: Request for unknown model"),
    "unknown version": ("negate/versions/2", pair(), None, "404: .*version 2"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_request_is_told_why_and_the_connection_carries_on(server, name):
    model, body, binary, message = BAD[name]

    reply = ask(server, model, body, binary)

    with pytest.raises(InferError, match=message):
        reply.checked()
    assert reply.headers["Connection"] is None
    assert data_of(ask(server, "negate", pair())) == [-1, -2]


UNFIT = {
    "UINT8": ["257", "-1", "1.5", "null", "true", '"1"'],
    "INT8": ["128", "-129"],
    "INT32": ["2147483648", "1e10", "NaN"],
    "INT64": [
        "9223372036854775808",
        "-9223372036854775809",
        "1.0000000000000000000001",
        "1e999999999999999999999",
    ],
    "UINT64": ["18446744073709551616"],
    "FP16": ["65520"],
    "FP32": ["1e39", "01", ".5", "1.", "+1", "nan", '"1.5"', "{}"],
    "BOOL": ["1", "null"],
    "BYTES": ["1", r'"\ud83d"', r'"\x"', '"\n"'],
}


@pytest.mark.parametrize(("datatype", "text"), [(name, text) for name in UNFIT for text in UNFIT[name]])
def test_a_value_that_does_not_fit_is_refused(server, datatype, text):
    with pytest.raises(InferError, match='400: input "x": '):
        ask(server, datatype, spelled(datatype, text)).checked()


def test_a_json_length_past_the_body_is_refused(server):
    with pytest.raises(InferError, match=f"400: {HEADER_LENGTH} is 999"):
        server.client.post("/v2/models/negate/infer", pair(), {HEADER_LENGTH: "999"}).checked()


@pytest.mark.parametrize("binary", [False, True], ids=["json", "binary"])
def test_tritonclient_works(server, binary):
    x = np.float32([[1.5, np.nan], [np.inf, 0.1]])
    given = triton.InferInput("x", [2, 2], "FP32").set_data_from_numpy(x, binary_data=binary)
    wanted = [triton.InferRequestedOutput("y", binary_data=binary)]

    with triton.InferenceServerClient(server.address) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("negate", "1")
        assert not client.is_model_ready("nobody")
        assert client.get_model_metadata("negate")["inputs"] == [
            {"name": "x", "datatype": "FP32", "shape": [-1, 2]}
        ]
        result = client.infer("negate", [given], "1", wanted, "seven", priority=1, timeout=60_000_000)
        assert client.get_inference_statistics("negate")["model_stats"][0]["inference_count"] >= 2
        with pytest.raises(triton.InferenceServerException, match="expected datatype INT8"):
            client.infer("INT8", [given])

    np.testing.assert_array_equal(result.as_numpy("y"), -x)
    assert result.get_response()["id"] == "seven"


@pytest.mark.parametrize(
    "flags", [[], ["--http2"], ["--http1.0"], ["-H", "Transfer-Encoding: chunked"]], ids=str
)
def test_curl_works(server, flags):
    url = f"http://{server.address}/v2/models/negate/infer"
    body = pair() + b" " * 2_000_000  # enough for curl to ask before it sends
    command = [
        "curl",
        "-sS",
        "--noproxy",
        "*",
        "--fail",
        "--expect100-timeout",
        "100",
        "-m",
        "30",
        "-d",
        "@-",
    ]

    result = subprocess.run([*command, *flags, url], input=body, capture_output=True, check=True)

    assert json.loads(result.stdout)["outputs"][0]["data"] == [-1, -2]
