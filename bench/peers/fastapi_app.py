"""The infer route as FastAPI's users write it, for float tensors."""

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel

from bench.peers.one_thread import output_names, session

app = FastAPI()


class Tensor(BaseModel):
    name: str
    datatype: str
    shape: list[int]
    data: list[float]


class Request(BaseModel):
    inputs: list[Tensor]


class Reply(BaseModel):
    model_name: str
    outputs: list[Tensor]


@app.post("/v2/models/{model}/infer")
async def infer(model: str, request: Request) -> Reply:
    """It is async, which spares each request a trip to the thread pool."""
    inputs = {x.name: np.array(x.data, np.float32).reshape(x.shape) for x in request.inputs}
    outputs = [
        Tensor(name=name, datatype="FP32", shape=y.shape, data=y.ravel().tolist())
        for name, y in zip(output_names, session.run(None, inputs), strict=True)
    ]
    return Reply(model_name=model, outputs=outputs)
