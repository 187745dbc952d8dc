"""python mock_hub.py ADDRESS PORT CATALOGUE: a model hub and a file server, which prints each file that it sends.

The catalogue is JSON: `repos` maps an id to its revision and folder, `files` is the folder behind /files/, and the
addresses in `flaky` have their first question refused and their first file cut short.
"""

import hashlib
import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

API = re.compile(r"/api/models/(?P<repo>[^/]+/[^/]+)(?:/(?P<view>revision|tree)/(?P<revision>[^/]+))?")
RESOLVE = re.compile(r"/(?P<repo>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")


def tag(file):
    return hashlib.sha1(str(file).encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if path.startswith("/files/"):
            return self.send_file(Path(self.server.catalogue["files"], Path(path).name), {})
        asked = API.fullmatch(path) or RESOLVE.fullmatch(path)
        revision, folder = self.server.catalogue["repos"].get(asked and asked["repo"], (None, None))
        if not folder or asked["revision"] not in (None, "main", revision):
            return self.send_error(404)
        if asked.re is RESOLVE:
            return self.send_file(Path(folder, asked["file"]), {"X-Repo-Commit": revision})
        if self.fails_once("refused"):
            return self.send_error(403)
        files = {f.relative_to(folder).as_posix(): f for f in sorted(Path(folder).rglob("*")) if f.is_file()}
        tree = [{"type": "file", "path": name, "size": f.stat().st_size, "oid": tag(f)} for name, f in files.items()]
        about = {"id": asked["repo"], "sha": revision, "siblings": [{"rfilename": name} for name in files]}
        about["gated"] = "manual" if asked["repo"] in self.server.catalogue.get("gated", ()) else False
        body = json.dumps(tree if asked["view"] == "tree" else about).encode()
        self.begin({"Content-Type": "application/json", "Content-Length": len(body)})
        return self.wfile.write(body)

    do_HEAD = do_GET

    def send_file(self, file, headers):
        if not file.is_file():
            self.send_error(404)
            return
        size = file.stat().st_size
        self.begin({"Content-Length": size, "ETag": f'"{tag(file)}"', **headers})
        if self.command == "GET":
            try:
                with file.open("rb") as source:
                    self.connection.sendfile(source, count=size // 2)
                    if headers or not self.fails_once("cut"):
                        self.connection.sendfile(source, offset=size // 2)
                        self.report("sent")
            except ConnectionError:  # The client only asked whether it is there.
                pass

    def begin(self, headers):
        self.send_response(200)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def fails_once(self, how):
        client = self.client_address[0]
        if client not in self.server.catalogue["flaky"] or (client, how) in self.server.failed:
            return False
        self.server.failed.add((client, how))
        self.report(how)
        return True

    def report(self, event):
        sys.stdout.write(f"{event} {self.client_address[0]} {self.path}\n")
        sys.stdout.flush()

    def log_message(self, *words):
        pass


def hub_server(address, port, catalogue):
    server = ThreadingHTTPServer((address, port), Hub)
    server.catalogue, server.failed = catalogue, set()
    return server


if __name__ == "__main__":
    server = hub_server(sys.argv[1], int(sys.argv[2]), json.loads(Path(sys.argv[3]).read_bytes()))
    print("Serving", flush=True)
    server.serve_forever()
