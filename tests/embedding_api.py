"""A loopback server with the request formats of Infinity, vLLM, Jina and Cohere, and the model that it serves."""

import base64
import io
import json
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

DIMENSION = 12


class ChecksumEmbedder:
    """Seeds each embedding with a checksum of its input, and records the inputs."""

    def __init__(self, seed=0):
        self.seed, self.images, self.texts = seed, [], []

    def embed_bytes(self, content):
        return np.random.default_rng([self.seed, zlib.crc32(content)]).normal(size=DIMENSION)

    def embed_images(self, images):
        self.images += images
        return np.stack([self.embed_bytes(image.tobytes()) for image in images])

    def embed_texts(self, texts):
        self.texts += texts
        return np.stack([self.embed_bytes(text.encode()) for text in texts])

    def count_repeated_images(self):
        return len(self.images) - len({image.tobytes() for image in self.images})


def decode_image(text, prefix="data:image/png;base64,"):
    assert text.startswith(prefix)
    image = Image.open(io.BytesIO(base64.b64decode(text.removeprefix(prefix), validate=True)))
    image.load()
    return image


def parse_inputs(path, body):
    """Return the images and the texts of a request. One of the two lists is empty."""
    if path == "/v2/embed":
        assert body["embedding_types"] == ["float"]
        assert (body["input_type"] == "image") == ("images" in body)
        return list(map(decode_image, body.get("images", []))), body.get("texts", [])
    if "messages" in body:
        return [decode_image(body["messages"][0]["content"][0]["image_url"]["url"])], []
    inputs = body["input"]
    if path == "/embeddings" and body["modality"] == "image":
        return list(map(decode_image, inputs)), []
    if path == "/v1/embeddings" and isinstance(inputs[0], dict):
        images = [decode_image(item["image"], prefix="") for item in inputs if "image" in item]
        return images, [item["text"] for item in inputs if "text" in item]
    return [], inputs


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        api, body = self.server.api, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        images, texts = parse_inputs(self.path, body)
        with api.lock:
            api.requests.append((self.headers, body))
            image_request_number = api.image_request_count = api.image_request_count + bool(images)
        response = api.intercept(image_request_number) if images else None
        if response is None:
            with api.lock:
                embeddings = (api.model.embed_images(images) if images else api.model.embed_texts(texts)).tolist()
            data = [{"index": index, "embedding": embedding} for index, embedding in enumerate(embeddings)][::-1]
            is_cohere = self.path == "/v2/embed"
            response = 200, {"embeddings": {"float": embeddings}} if is_cohere else {"model": "tiny", "data": data}, {}
        if response != "disconnect":
            status, content, headers = response
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(content).encode())

    def log_message(self, *arguments):
        pass


class EmbeddingApi:
    """The server. `intercept(number)` is called for each image request, counted from 1.

    It returns (status, JSON content, headers), "disconnect", or None for the normal response.
    """

    def __init__(self):
        self.model, self.requests, self.lock = ChecksumEmbedder(), [], threading.Lock()
        self.port = self.image_request_count = 0
        self.intercept = lambda number: None
        self.start()

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self._server.api, self.port = self, self._server.server_port
        self._server.socket.listen(64)
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def format_backbone(self, service="infinity", **options):
        options = {"model": "tiny", "url": f"http://127.0.0.1:{self.port}"} | options
        return f"{service}:{','.join(f'{name}={value}' for name, value in options.items())}"
