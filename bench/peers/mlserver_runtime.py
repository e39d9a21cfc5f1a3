"""MLServer has no runtime for ONNX, so its users write one like this."""

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse

from bench.peers.one_thread import output_names, session


class Runtime(MLModel):
    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        outputs = session.run(None, {x.name: NumpyCodec.decode_input(x) for x in payload.inputs})
        tensors = list(map(NumpyCodec.encode_output, output_names, outputs))
        return InferenceResponse(model_name=self.name, outputs=tensors)
