"""The whole network behind MLServer: a JPEG in, the likeliest class out. It runs in MLServer's own environment."""

import io

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput
from PIL import Image

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class Classifier(MLModel):
    async def load(self) -> bool:
        self._interpreter = Interpreter(model_path=self.settings.parameters.uri, num_threads=1)
        self._interpreter.allocate_tensors()
        [source], [sink] = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self._input, self._output = self._interpreter.tensor(source["index"]), sink["index"]
        # Whole rows, because NumPy is several times slower over an inner axis of three.
        self._scale = np.tile(1 / (255 * DEVIATION), source["shape"][2]).astype(np.float32)
        self._offset = np.tile(MEAN / DEVIATION, source["shape"][2]).astype(np.float32)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        indices = [self._classify(jpeg) for jpeg in payload.inputs[0].data]
        output = ResponseOutput(name="index", shape=[len(indices)], datatype="INT64", data=indices)
        return InferenceResponse(model_name=self.name, outputs=[output])

    def _classify(self, jpeg: bytes) -> int:
        rows = self._input().reshape(-1, len(self._scale))
        np.multiply(np.asarray(Image.open(io.BytesIO(jpeg))).reshape(rows.shape), self._scale, out=rows)
        rows -= self._offset
        del rows  # LiteRT will not run while a view of its memory is alive
        self._interpreter.invoke()
        return int(self._interpreter.get_tensor(self._output).argmax())
