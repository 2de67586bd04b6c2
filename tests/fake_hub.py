"""Just enough of the Hub's HTTP interface, on loopback, for the real client to upload and download."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

COMMIT = "c0" * 20


class Handler(BaseHTTPRequestHandler):
    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), "X_Repo_Commit": COMMIT, **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        body, repos = self.rfile.read(int(self.headers["Content-Length"])), self.server.repos
        if self.path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            if name in repos:
                return self.reply({"error": "exists"}, 409)
            private = request.get("private") or request.get("visibility") == "private"
            repos[name] = {"private": private, "type": request.get("type"), "files": {}, "commits": 0}
            return self.reply({"url": f"{self.server.url}/{name}"})
        if "/preupload/" in self.path:
            files = json.loads(body)["files"]
            return self.reply(
                {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
            )
        if match := re.match(r"/api/\w+/(.+)/commit/", self.path):
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            repos[match[1]]["files"] |= {file["path"]: base64.b64decode(file["content"]) for file in files}
            repos[match[1]]["commits"] += 1
            return self.reply({"commitUrl": f"{self.server.url}/{match[1]}/commit/{COMMIT}", "commitOid": COMMIT})
        return self.reply({})

    def do_GET(self):
        path, repos = unquote(urlparse(self.path).path), self.server.repos
        if (match := re.match(r"(?:/spaces)?/(.+)/resolve/\w+/(.+)", path)) and match[1] in repos:
            if (content := repos[match[1]]["files"].get(match[2])) is not None:
                return self.reply(content, ETag=hashlib.sha1(content).hexdigest())
        elif (match := re.match(r"/api/\w+/(.+)/tree/", path)) and match[1] in repos:
            files = repos[match[1]]["files"].items()
            return self.reply(
                [{"type": "file", "path": n, "size": len(c), "oid": hashlib.sha1(c).hexdigest()} for n, c in files]
            )
        elif (match := re.fullmatch(r"/api/\w+/([^/]+/[^/]+)(/revision/\w+)?", path)) and match[1] in repos:
            repo = repos[match[1]]
            siblings = [{"rfilename": name} for name in repo["files"]]
            return self.reply({"id": match[1], "sha": COMMIT, "private": repo["private"], "siblings": siblings})
        return self.reply({"error": "not found"}, 404, X_Error_Code="EntryNotFound")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def serve():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.repos, server.url = {}, f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
