"""What a config.pbtxt can say of states and controls, and the memory that states take."""

from contextlib import ExitStack

import numpy as np
import pytest
import tritonclient.grpc as triton

from support.on_demand import figure
from support.repositories import lay_out
from support.sequences import STATE, config, files, flags, folded, step
from tools.harness import (
    InferError,
    Oracle,
    assert_close,
    assert_same_bits,
    model_from_text,
    normal,
    run_batchd,
)
from tools.harness.tensors import to_binary

pytestmark = pytest.mark.threaded

LISTS = """max_batch_size: 8
input { name: "x" data_type: TYPE_INT64 dims: [-1] }
output { name: "y" data_type: TYPE_INT64 dims: [1] }"""


def state(initial="", dims="[1]", dtype="INT64", names=("before", "after")):
    initial = initial and f"initial_state {{ {initial} }}"
    ends = f'input_name: "{names[0]}" output_name: "{names[1]}"'
    return f"state {{ {ends} data_type: TYPE_{dtype} dims: {dims} {initial} }}"


def control(name, kind, values):
    return f'control_input {{ name: "{name}" control {{ kind: CONTROL_SEQUENCE_{kind} {values} }} }}'


@pytest.mark.parametrize("outside", [LISTS, "max_batch_size: 8", ""], ids=["listed", "completed", "bare"])
def test_clients_are_shown_only_what_is_theirs(serve, tmp_path, outside):
    server = serve(lay_out(tmp_path, files(text=config(STATE + "oldest {}", outside))), tcp=True)
    with triton.InferenceServerClient(server.address) as client:
        over_grpc = client.get_model_config("m").config

    metadata, shown = (server.client.get(f"/v2/models/m{route}").json() for route in ("", "/config"))
    assert [port["name"] for port in metadata["inputs"] + metadata["outputs"]] == ["x", "y"]
    assert [port["name"] for port in shown["input"] + shown["output"]] == ["x", "y"]
    assert "dynamic_batching" not in shown
    assert over_grpc.sequence_batching.state[0].input_name == "before"
    assert "sequence" in server.client.get("/v2").json()["extensions"]
    assert [step(server.client, 1, 3, start=True), step(server.client, 1, 4)] == folded([3, 4])
    bare = [server.infer("m", {"x": np.array([value])}, **flags(1))["y"].tolist() for value in (5, 6)]
    assert bare == [[value] for value in folded([3, 4, 5, 6])[2:]]


def test_a_state_that_is_listed_as_an_output_is_shown_too(serve, tmp_path):
    outside = LISTS + 'output { name: "after" dims: [1, 1] reshape { shape: [1] } }'
    server = serve(lay_out(tmp_path, files(text=config(outside=outside))))
    step(server.client, 1, 3, start=True)

    outputs = server.infer("m", {"x": np.array([[4]])}, outputs=["after"], **flags(1))

    assert outputs["after"].tolist() == [[[folded([3, 4])[-1]]]]
    assert step(server.client, 1, 5) == folded([3, 4, 5])[-1]


def test_a_warm_up_sample_gives_the_state_too(tmp_path):
    def check(*names):
        inputs = (
            f'inputs {{ key: "{n}" value {{ data_type: TYPE_INT64 dims: [1] zero_data: true }} }}'
            for n in names
        )
        outside = f'{LISTS} model_warmup {{ name: "w" batch_size: 1 {" ".join(inputs)} }}'
        return run_batchd("check", lay_out(tmp_path, files(text=config(outside=outside))))

    assert check("x", "before").returncode == 0
    assert 'input "before" is missing' in check("x").stderr


def echoing(**types):
    inputs, outputs = (
        ", ".join(f"{kind} {name}{end}" for name, kind in types.items()) for end in ("", "_out")
    )
    return model_from_text(
        f"({inputs}) => ({outputs}) {{ {' '.join(f'{n}_out = Identity({n})' for n in types)} }}"
    )


@pytest.mark.parametrize(
    ("shape", "outside"), [("[N,1]", "max_batch_size: 4"), ("[N]", "max_batch_size: 4"), ("[1]", "")]
)
def test_each_form_of_control_reaches_the_model(serve, tmp_path, shape, outside):
    model = echoing(
        x="float[N,1]", start=f"int32{shape}", end=f"float{shape}", ready=f"bool{shape}", id=f"uint64{shape}"
    )
    inside = control("start", "START", "int32_false_true: [-1, 5]") + control(
        "end", "END", "fp32_false_true: [0.5, 2]"
    )
    inside += control("ready", "READY", "bool_false_true: [false, true]") + control(
        "id", "CORRID", "data_type: TYPE_UINT64"
    )
    server = serve(lay_out(tmp_path, files(model=model, text=config(inside, outside))))

    def seen(start=False, end=False):
        outputs = server.infer("m", {"x": normal(1, 1)}, **flags(2**64 - 1, start, end))
        return [outputs[f"{name}_out"].item() for name in ("start", "end", "ready", "id")]

    assert seen(start=True) == [5, 0.5, True, 2**64 - 1]
    assert seen() == [-1, 0.5, True, 2**64 - 1]
    assert seen(end=True) == [-1, 2, True, 2**64 - 1]
    with pytest.raises(InferError, match="400: .*must be a number"):
        server.infer("m", {"x": normal(1, 1)}, **flags("name", start=True))


@pytest.mark.parametrize(
    ("dtype", "sequence", "expected"),
    [("string", "name", b"name"), ("string", 12, b"12"), ("int32", 2**32 + 7, 7)],
)
def test_the_id_takes_the_type_of_its_control(serve, tmp_path, dtype, sequence, expected):
    text = config(control("id", "CORRID", f"data_type: TYPE_{dtype.upper()}"))
    server = serve(lay_out(tmp_path, files(model=echoing(x="float[N,1]", id=f"{dtype}[N,1]"), text=text)))

    seen = server.infer("m", {"x": normal(1, 1)}, **flags(sequence, start=True))["id_out"].item()

    assert (seen.encode() if isinstance(seen, str) else seen) == expected


def growing(dtype):
    return model_from_text(
        f"""({dtype}[N,M] x, {dtype}[N,T] before) => ({dtype}[N,U] y, {dtype}[N,U] after) {{
            after = Concat<axis=1>(before, x) y = Identity(after) }}"""
    )


@pytest.mark.parametrize(
    ("dtype", "initial", "first"),
    [
        ("int64", "", [0]),
        ("int64", "dims: [0] zero_data: true", []),
        ("int64", 'name: "a" data_type: TYPE_INT64 dims: [2] zero_data: false', [0, 0]),
        ("int64", 'dims: [2] data_file: "f"', [7, 8]),
        ("string", 'dims: [2] data_file: "f"', ["a", "bc"]),
        ("string", "dims: [1] zero_data: true", [""]),
    ],
)
def test_a_sequence_begins_with_the_initial_state(serve, tmp_path, dtype, initial, first):
    kind, more = (object, ["p", "q"]) if dtype == "string" else (np.int64, [1, 2])
    text = config(state(initial, "[-1]", dtype.upper()))
    data = {"m/initial_state/f": to_binary(np.array(first, kind))}
    server = serve(lay_out(tmp_path, files(model=growing(dtype), text=text) | data))

    for place, value in enumerate(more):
        y = server.infer("m", {"x": np.array([[value]], kind)}, **flags(1, start=place == 0))["y"]

    assert_same_bits({"y": y}, {"y": np.array([first + more], kind)})


def test_a_new_state_of_the_wrong_shape_fails_its_request(serve, tmp_path):
    server = serve(lay_out(tmp_path, files(model=growing("int64"), text=config(state(dims="[2]")))))

    with pytest.raises(InferError, match=r'400: output "after" cannot be the next state: .*\[1,2\].*\[1,3\]'):
        step(server.client, 1, 1, start=True)


MISTAKES = {
    'state "nothing": the model has no such input': state(names=("nothing", "after")),
    'output_name "nothing": the model has no such output': state(names=("before", "nothing")),
    "the model has INT64, but the config gives FP32": state(dtype="FP32"),
    "but dims gives [1,3]": state(dims="[3]"),
    "listed twice": STATE + STATE,
    "expected zero_data or data_file": state("dims: [1]"),
    "expected no -1": state("dims: [-1] zero_data: true"),
    "expected 8 bytes": state('dims: [1] data_file: "short"'),
    "initial_state/absent": state('dims: [1] data_file: "absent"'),
    "inside the model's folder": state('dims: [1] data_file: "../../f"'),
    "expected two values": control("before", "START", "int32_false_true: [1]"),
    "the config gives BOOL": control("before", "END", "bool_false_true: [false, true]"),
    "iterative_sequence": STATE + "iterative_sequence: true",
    "from 0 to 1": STATE + "direct { minimum_slot_utilization: 2 }",
    "preferred_batch_size": STATE + "oldest { preferred_batch_size: [9] }",
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_in_the_config_is_named_with_its_place(tmp_path, words):
    lay_out(tmp_path, files(text=config(MISTAKES[words])) | {"m/initial_state/short": b"1234"})

    result = run_batchd("check", tmp_path)

    assert result.returncode == 1
    assert any(words in line and "config.pbtxt:" in line for line in result.stderr.splitlines()), (
        result.stderr
    )


def at_once(server, requests):
    with ExitStack() as stack:
        clients = [stack.enter_context(server.connect()) for _ in requests]
        for client, (inputs, parameters) in zip(clients, requests, strict=True):
            client.send_infer("m", inputs, **parameters)
        return [client.receive().outputs() for client in clients]


@pytest.mark.parametrize(
    "strategy",
    [
        "oldest { preferred_batch_size: [3] max_queue_delay_microseconds: 100000000 }",
        "direct { minimum_slot_utilization: 0.3 max_queue_delay_microseconds: 100000000 }",
    ],
)
def test_a_strategy_has_a_batch_wait_for_its_size(serve, tmp_path, strategy):
    server = serve(lay_out(tmp_path, files(text=config(STATE + strategy))))

    at_once(server, [({"x": np.array([[1]])}, flags(sequence, start=True)) for sequence in (1, 2, 3)])

    assert server.client.stats("m")["execution_count"] == 1


HEADS, WIDTH, WORDS, LAYERS = 2, 16, 50, 2


def decoder():
    """As GPT-2 is exported: learnt positions and a causal mask that both follow from the past's length."""
    ints = {
        "zero": 0,
        "one": 1,
        "three": 3,
        "ax1": [1],
        "ax0": [0],
        "heads": [0, 0, HEADS, -1],
        "flat": [0, 0, -1],
    }
    weights = {name: np.array(value) for name, value in ints.items()}
    weights |= {"words": normal(WORDS, WIDTH), "places": normal(64, WIDTH), "out": normal(WIDTH, WORDS)}
    weights |= {"gain": np.ones(WIDTH, np.float32), "low": np.float32(-1e4), "two": np.array(2)}
    body = """past_shape = Shape(past_k0) old = Gather(past_shape, two)
        ids_shape = Shape(ids) new = Gather(ids_shape, one)
        all = Add(old, new) rows = Range(old, all, one) columns = Range(zero, all, one)
        column = Unsqueeze(rows, ax1) visible = LessOrEqual(columns, column)
        meaning = Gather(words, ids) place = Gather(places, rows) h0 = Add(meaning, place)"""
    for i in range(LAYERS):
        body += f"\nn{i} = LayerNormalization(h{i}, gain)"
        for seed, part in enumerate("qkv"):
            weights[f"w{part}{i}"] = normal(WIDTH, WIDTH, seed=3 * i + seed) / 4
            body += f"""\n{part}a{i} = MatMul(n{i}, w{part}{i}) {part}b{i} = Reshape({part}a{i}, heads)
                {part}{i} = Transpose<perm=[0,2,1,3]>({part}b{i})"""
        body += f"""
            present_k{i} = Concat<axis=2>(past_k{i}, k{i}) present_v{i} = Concat<axis=2>(past_v{i}, v{i})
            kt{i} = Transpose<perm=[0,1,3,2]>(present_k{i}) s{i} = MatMul(q{i}, kt{i})
            m{i} = Where(visible, s{i}, low) p{i} = Softmax(m{i}) a{i} = MatMul(p{i}, present_v{i})
            t{i} = Transpose<perm=[0,2,1,3]>(a{i}) f{i} = Reshape(t{i}, flat) h{i + 1} = Add(h{i}, f{i})"""
    past, present = (
        ", ".join(f"float[N,{HEADS},{axis},{WIDTH // HEADS}] {side}_{name}" for name in PASTS)
        for side, axis in (("past", "P"), ("present", "Q"))
    )
    body += f"\nlogits = MatMul(h{LAYERS}, out)"
    return model_from_text(
        f"(int64[N,T] ids, {past}) => (float[N,T,{WORDS}] logits, {present}) {{ {body} }}",
        weights,
    )


PASTS = [f"{part}{layer}" for layer in range(LAYERS) for part in "kv"]


def test_decoders_with_pasts_of_different_lengths_share_batches(serve, tmp_path):
    model, size = decoder(), WIDTH // HEADS
    empty = f"dims: [{HEADS}, 0, {size}] zero_data: true"
    inside = "".join(
        state(empty, f"[{HEADS}, -1, {size}]", "FP32", (f"past_{n}", f"present_{n}")) for n in PASTS
    )
    inside += "oldest { preferred_batch_size: [3] max_queue_delay_microseconds: 100000000 }"
    server = serve(lay_out(tmp_path, files(model=model, text=config(inside)) | {"held/1/model.onnx": model}))
    oracle = Oracle(model)
    texts = [np.arange(length)[None] + 3 for length in (1, 5, 12)]
    nothing = {f"past_{name}": np.zeros((1, HEADS, 0, size), np.float32) for name in PASTS}
    fresh, pasts = list(texts), [nothing] * 3

    for turn in range(12):
        answers = at_once(server, [({"ids": ids}, flags(i + 1, turn == 0)) for i, ids in enumerate(fresh)])
        for i, outputs in enumerate(answers):
            held = server.infer("held", {"ids": fresh[i], **pasts[i]})
            assert_same_bits(outputs, {"logits": held["logits"]})
            whole = oracle({"ids": texts[i], **nothing})["logits"]
            assert_close(outputs, {"logits": whole[:, -fresh[i].shape[1] :]})
            pasts[i] = {f"past_{name}": held[f"present_{name}"] for name in PASTS}
            fresh[i] = outputs["logits"][:, -1:].argmax(-1)
            texts[i] = np.concatenate([texts[i], fresh[i]], 1)

    assert server.client.stats("m")["execution_count"] == 12


HOARDER = model_from_text(
    """(int64[1] size, float[T] before) => (int64[1] y, float[U] after) {
        more = ConstantOfShape(size) after = Concat<axis=0>(before, more) y = Shape(after) }"""
)


def test_states_take_at_most_half_of_max_memory_and_leave_room_to_run(serve, tmp_path):
    text = config(state("dims: [0] zero_data: true", "[-1]", "FP32"), outside="")
    server = serve(lay_out(tmp_path, files(model=HOARDER, text=text)), {"server.max_memory": "32MiB"})
    mebibyte = 2**18

    def grow(sequence, count, **more):
        return server.infer("m", {"size": np.array([count])}, **flags(sequence, **more))["y"].item()

    started = 0
    with pytest.raises(InferError, match="503: .*half of max_memory"):
        for started in range(20):
            grow(started + 1, mebibyte, start=True)
    assert 12 <= started < 16
    assert started * 2**20 < figure(server, "batchd_sequence_state_bytes") <= 16 * 2**20
    assert figure(server, "batchd_work_memory_bytes") > started * 2**20

    with pytest.raises(InferError, match="503: .*half of max_memory"):
        grow(1, 2 * mebibyte)
    assert grow(1, 0) == mebibyte
    for sequence in range(2, started + 1):
        assert grow(sequence, 1, end=True) == mebibyte + 1
    assert grow(1, 2 * mebibyte) == 3 * mebibyte
    with pytest.raises(InferError, match="413"):
        grow(1, 20 * mebibyte)
    assert grow(1, 0, end=True) == 3 * mebibyte
    assert figure(server, "batchd_sequence_state_bytes") == 0
