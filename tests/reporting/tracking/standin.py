"""A loopback server that answers what W&B's client asks, and keeps what it is sent."""

import gzip
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ENTITY = "lab"
KEY = "k" * 40
TOKEN = "view-only-token"


class StandIn(ThreadingHTTPServer):
    """`failing` names the operations that get the status `failure`, and `hanging` those with no answer. "*" is all."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.failing = set()
        self.hanging = set()
        self.failure = 500
        self.connections = 0
        self.requests = []  # (operation, variables)
        self.files = {}
        self.received = []  # each request's path, headers and decompressed body
        self.runs = []  # the ids of the project's runs, beside those that are made here
        self.sweep, self.commands = "", []  # for an agent: the sweep's YAML, and the jobs to hand out
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.refuse()

    def refuse(self):
        """From now on, every connection is refused."""
        self.shutdown()
        self.server_close()

    def hang(self):
        """From now on, every request is accepted and never answered."""
        self.hanging.add("*")

    def process_request(self, request, client_address):
        self.connections += 1
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        """A client that gives up, or is stopped, breaks off its request."""
        if not isinstance(sys.exception(), ConnectionError | EOFError | json.JSONDecodeError):
            super().handle_error(request, client_address)

    def sent(self, operation):
        return [variables for name, variables in self.requests if name == operation]

    def answer(self, operation, given):
        entity = {"id": "e1", "name": given.get("entity") or ENTITY}
        project = {"id": "p1", "name": given.get("project") or "circuiteval", "entity": entity}
        if operation in ("Viewer", "GetViewer", "GetDefaultEntity"):
            return {"viewer": {"id": "u1", "entity": ENTITY, "username": ENTITY, "teams": {"edges": []}}}
        if operation == "ServerFeaturesQuery":
            return {"serverInfo": {"features": []}}
        if operation == "UpsertBucket":
            bucket = {"id": "b1", "name": given["name"], "displayName": given.get("displayName"), "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": f"{self.url}/{given['run']}/{name}"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if operation == "CreateAgent":
            return {"createAgent": {"agent": {"id": "g1"}}}
        if operation == "Heartbeat":
            commands = self.commands
            self.commands = []
            return {"agentHeartbeat": {"agent": {"id": "g1"}, "commands": json.dumps(commands)}}
        if operation == "SweepWithRuns":
            return {"project": {"sweep": {"id": "s1", "name": "s1", "config": self.sweep, "runs": {"edges": []}}}}
        if operation == "Runs":
            ids = dict.fromkeys([*(each["name"] for each in self.sent("UpsertBucket")), *self.runs])
            edges = [{"node": {"id": each, "name": each, "displayName": f"run {each}"}, "cursor": each} for each in ids]
            start = list(ids).index(given["cursor"]) + 1 if given.get("cursor") else 0
            end = start + given["perPage"]
            runs = {"edges": edges[start:end], "pageInfo": {"hasNextPage": end < len(edges)}}
            return {"project": {"runCount": len(edges), "runs": runs}}
        if operation == "GetProjects":
            return {
                "models": {"pageInfo": {"__typename": "PageInfo", "hasNextPage": False, "endCursor": None}, "edges": []}
            }
        if operation == "CreateProject":
            return {"result": {"project": project, "model": project}}
        if operation == "ProjectInternalId":
            return {"project": {"internalId": "p1"}}
        if operation == "upsertView":
            home = {"name": given["projectName"], "entityName": given["entityName"]}
            view = {"id": "v1", "name": given["name"], "displayName": given["displayName"], "project": home}
            return {"upsertView": {"view": {**view, "spec": given["spec"]}}}
        if operation == "ViewAccessTokens":
            return {"view": {"accessTokens": []}}
        if operation == "createAccessToken":
            return {"createAccessToken": {"accessToken": {"token": TOKEN}}}
        return {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.body())
        if self.path.endswith("file_stream"):
            self.reply("file_stream", asked, lambda: {"exitcode": None, "limits": {}})
        else:
            operation = re.search(r"(?:query|mutation)\s+(\w+)", asked["query"])[1]
            given = asked.get("variables") or {}
            self.reply(operation, given, lambda: {"data": self.server.answer(operation, given)})

    def do_PUT(self):
        self.server.files[self.path] = self.body()
        self.reply("upload", {"path": self.path}, dict)

    def body(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        data = gzip.decompress(data) if self.headers.get("Content-Encoding") == "gzip" else data
        self.server.received.append(f"{self.path}\n{self.headers}".encode() + data)
        return data

    def reply(self, operation, given, answer):
        self.server.requests.append((operation, given))
        if self.server.hanging & {"*", operation}:
            self.server.closing.wait()
        fails = self.server.failing & {"*", operation}
        data = json.dumps({"errors": [{"message": "Internal error"}]} if fails else answer()).encode()
        self.send_response(self.server.failure if fails else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        """Keeps the tests' output clean."""
