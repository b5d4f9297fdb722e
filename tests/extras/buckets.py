"""The current folder as a web site, and as a bucket `data` of S3 and of Google Cloud Storage."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

DATE = "2024-01-01T00:00:00.000Z"


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path.rstrip("/") not in ("/data", "/storage/v1/b/data/o"):
            return super().do_GET()
        (prefix,) = parse_qs(url.query).get("prefix", [""])
        sizes = {file.as_posix(): file.stat().st_size for file in Path().glob(f"{prefix}*.png")}
        listing = (s3_listing if url.path.startswith("/data") else gcs_listing)(sizes).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(listing)))
        self.end_headers()
        self.wfile.write(listing)

    def translate_path(self, path):
        for bucket in ("/data", "/download/storage/v1/b/data/o"):
            path = path.removeprefix(bucket)
        return super().translate_path(unquote(path))

    def log_message(self, *arguments):
        pass


def s3_listing(sizes):
    files = (
        f"<Contents><Key>{name}</Key><Size>{size}</Size><ETag>1</ETag></Contents>"
        for name, size in sizes.items()
    )
    return f"<ListBucketResult>{''.join(files)}</ListBucketResult>"


def gcs_listing(sizes):
    common = {"bucket": "data", "generation": "1", "updated": DATE, "timeCreated": DATE}
    files = [{"name": name, "size": str(size), **common} for name, size in sizes.items()]
    return json.dumps({"kind": "storage#objects", "items": files})


@contextmanager
def served():
    """Yields the URL. The clients are set, for the rest of the process, to ask no other host."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        os.environ.update(
            AWS_ENDPOINT_URL=url,
            AWS_ACCESS_KEY_ID="key",
            AWS_SECRET_ACCESS_KEY="not-a-real-secret",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
            STORAGE_EMULATOR_HOST=url,
            GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
            NO_GCE_CHECK="true",
            DO_NOT_TRACK="1",
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()
