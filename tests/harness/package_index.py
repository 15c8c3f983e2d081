"""A package index that a test serves itself, and installers for images that have none."""

import base64
import hashlib
import io
import os
import re
import shutil
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from socketserver import TCPServer

CONTROL_PLANE = "198.18.0.1"
UV = Path(sys.executable).with_name("uv")


def wheel(name, version, files=None, requires=(), scripts=None):
    """Returns its file's name and content. By default it has one module, which knows its VERSION."""
    info = f"{name}-{version}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
    files = {
        **({f"{name}.py": f"VERSION = {version!r}\n"} if files is None else files),
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers, ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\n" + "".join(f"{k} = {v}\n" for k, v in (scripts or {}).items()),
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{name}-{version}-py3-none-any.whl", content.getvalue()


def with_installer(name, folder):
    """The arguments that give uv or pip to an image with Python 3.10 or later, or to the local backend."""
    tools = folder / f"with-{name}"
    if not tools.exists():
        tools.mkdir(parents=True)
        if name == "uv":
            shutil.copy(UV, tools)
        else:
            shutil.copytree(Path(find_spec("pip").origin).parent, tools / "pip")
    env = {"PATH": f"{tools}:/opt/venv/bin:/usr/bin:/bin", "PYTHONPATH": str(tools)}
    only_this = {"UV_NO_CONFIG": "1"} if name == "uv" else {"PIP_CONFIG_FILE": "/dev/null"}
    return {"volumes": {str(tools): {"hostPath": {"path": str(tools)}}}, "env": env | only_this}


class PackageIndex(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, wheels=(), host="127.0.0.1"):
        super().__init__((host, 0), _Handler)
        self.host, self.wheels = host, dict(wheels)
        self.address = f"{host}:{self.server_port}"
        self.url = f"http://{self.address}/simple"
        self.login = None  # As "user:password".
        self.bytes_per_second = None
        self.downloads = []
        # Called with each request's handler. It may wait, and may return a status to answer with.
        self.intercept = lambda request: None
        self.closed = threading.Event()

    def settings(self, installer):
        """The variables that point an installer here. pip refuses plain HTTP unless it is told."""
        return {"PIP_INDEX_URL": self.url, **({"PIP_TRUSTED_HOST": self.address} if installer == "pip" else {})}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def server_bind(self):
        TCPServer.server_bind(self)  # HTTPServer's own would ask DNS for a name.
        self.server_port = self.server_address[1]

    def handle_error(self, *_):
        """An installer that was stopped leaves a broken pipe."""


def index_for_pods(wheels):
    """Pods have no route to this machine, so its socket is opened inside the test cluster's own network."""

    def listen():
        with open(f"/run/netns/{os.environ.get('CLUSTER_NAME', 'tjc')}") as network:
            os.setns(network, os.CLONE_NEWNET)
        return PackageIndex(wheels, CONTROL_PLANE)

    with ThreadPoolExecutor(1) as thread:  # Only that thread enters the network.
        return thread.submit(listen).result()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server
        self.wheels = dict(index.wheels)
        login = index.login and f"Basic {base64.b64encode(index.login.encode()).decode()}"
        status = index.intercept(self) or (401 if login and self.headers["Authorization"] != login else None)
        name = self.path.rstrip("/").rpartition("/")[2]
        links = [
            f'<a href="/files/{file}#sha256={hashlib.sha256(content).hexdigest()}">{file}</a>'
            for file, content in self.wheels.items()
            if re.sub(r"[_.]", "-", file.partition("-")[0].lower()) == name
        ]
        if status or not (links or name in self.wheels):
            self._answer(status or 404, b"")
        elif links:
            self._answer(200, f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>".encode())
        else:
            index.downloads += [name] * (self.command == "GET")
            self._answer(200, self.wheels[name], "application/octet-stream", "max-age=365000000, immutable, public")

    do_HEAD = do_GET

    def _answer(self, status, content, kind="text/html", caching="no-store"):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(content), "Cache-Control": caching}.items():
            self.send_header(name, value)
        self.end_headers()
        for start in range(0, len(content) * (self.command == "GET"), 1 << 16):
            self.wfile.write(content[start : start + (1 << 16)])
            if rate := self.server.bytes_per_second:
                time.sleep((1 << 16) / rate)

    def log_message(self, *_):
        pass
