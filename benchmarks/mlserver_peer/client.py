"""`client.py PORT FOLDER`: for each line of input, send every JPEG over gRPC, and print the classes as JSON."""

import asyncio
import json
import sys
from pathlib import Path

import grpc
from mlserver.grpc import dataplane_pb2 as pb
from mlserver.grpc.dataplane_pb2_grpc import GRPCInferenceServiceStub

WINDOW = 32


async def classify_all(port: str, jpegs: list[bytes]) -> list[int]:
    window = asyncio.Semaphore(WINDOW)

    async def classify(jpeg: bytes) -> int:
        contents = pb.InferTensorContents(bytes_contents=[jpeg])
        tensor = pb.ModelInferRequest.InferInputTensor(name="jpeg", datatype="BYTES", shape=[1], contents=contents)
        async with window:
            reply = await stub.ModelInfer(pb.ModelInferRequest(model_name="m", inputs=[tensor]), timeout=60)
        return reply.outputs[0].contents.int64_contents[0]

    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        stub = GRPCInferenceServiceStub(channel)
        while True:
            try:
                await classify(jpegs[0])
                break
            except grpc.aio.AioRpcError as error:
                if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.NOT_FOUND):
                    raise
                await asyncio.sleep(0.2)  # still loading
        return await asyncio.gather(*map(classify, jpegs))


if __name__ == "__main__":
    photos = [path.read_bytes() for path in sorted(Path(sys.argv[2]).iterdir())]
    for line in sys.stdin:
        print(json.dumps(asyncio.run(classify_all(sys.argv[1], photos[: int(line)]))), flush=True)
