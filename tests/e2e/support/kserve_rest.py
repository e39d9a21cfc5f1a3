"""Prints what kserve's REST client gets from the model "m" at a URL.

It is a program of its own because kserve and tritonclient.grpc define the same protobuf names.
"""

import asyncio
import json
import sys

import kserve
import numpy as np


async def talk(url, x):
    client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))
    answers = [
        await client.is_server_live(url),
        await client.is_server_ready(url),
        await client.is_model_ready(url, "m"),
    ]
    for binary in (False, True):
        tensor = kserve.InferInput("x", list(x.shape), "FP32")
        tensor.set_data_from_numpy(x, binary_data=binary)
        reply = await client.infer(url, kserve.InferRequest("m", [tensor]), model_name="m")
        answers.append(reply.outputs[0].as_numpy().tolist())
    await client.close()
    return answers


if __name__ == "__main__":
    json.dump(asyncio.run(talk(sys.argv[1], np.float32(json.load(sys.stdin)))), sys.stdout)
