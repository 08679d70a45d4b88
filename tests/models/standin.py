"""A loopback server that answers as the Hugging Face hub does."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub:
    """It serves `folder/OWNER/NAME`. `refusal` is a status and an error code for every request."""

    def __init__(self, folder):
        self.folder, self.commit, self.refusal, self.requests = folder, "a" * 40, None, []
        self.answering = threading.Event()
        self.answering.set()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.hub, self.url = self, f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.answering.set()
        self.stop()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()

    def answer(self, path):
        """A status, headers and a body."""
        self.requests.append(path)
        self.answering.wait()
        listing = re.fullmatch(r"/api/models/(.+?/.+?)/tree/([^/?]+)(/[^?]+)?.*", path)
        found = listing or re.fullmatch(r"/(.+?/.+?)/resolve/([^/]+)/(.+)", path)
        if self.refusal:
            return self.refusal[0], {"X-Error-Code": self.refusal[1]}, b""
        if not found or not (self.folder / found[1]).is_dir():
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if found[2] not in ("main", self.commit):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        target, headers = self.folder / found[1] / (found[3] or "").lstrip("/"), {"X-Repo-Commit": self.commit}
        if not target.exists():
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        if listing:
            files = [{"type": "file", "path": file.name, "size": 1, "oid": "0"} for file in target.iterdir()]
            return 200, headers, json.dumps(files).encode()
        content = target.read_bytes()
        return 200, headers | {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'}, content


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, headers, body = self.server.hub.answer(self.path)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass
