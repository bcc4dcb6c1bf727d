"""A loopback stand-in for Azure Batch. It checks what the SDK's models do not, and really runs the tasks."""

import json
import os
import re
import shlex
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit
from urllib.request import ProxyHandler, Request, build_opener


def fetch(request):
    assert urlsplit(getattr(request, "full_url", request)).hostname == "127.0.0.1"
    return build_opener(ProxyHandler({})).open(request, timeout=30).read()


class Batch(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.jobs, self.refuse_tasks = root, {}, False
        self.traps = {}  # what to call, once: "before" a job is made, once it is "made", "after" its tasks are added
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        for job in self.jobs.values():
            job["terminated"] = True
            job["nodes"].shutdown()
        self.shutdown()
        self.server_close()

    def spring(self, moment):
        trap = self.traps.pop(moment, None)
        if trap:
            trap()
        return bool(trap)

    def execute(self, job, task):
        spec, folder = task["spec"], self.root / job["spec"]["id"] / task["id"] / "wd"
        if job["terminated"] or task["state"] == "completed":
            return
        folder.mkdir(parents=True)
        for file in spec["resourceFiles"]:
            (folder / file["filePath"]).write_bytes(fetch(file["httpUrl"]))
        env = {one["name"]: one["value"] for one in job["spec"].get("commonEnvironmentSettings", ())}
        with open(folder.parent / "stderr.txt", "w") as err:
            child = subprocess.Popen(
                shlex.split(spec["commandLine"]), cwd=folder, env={"PATH": os.environ["PATH"], **env}, stderr=err
            )
        info = {"startTime": "2026-01-02T03:04:05Z", "retryCount": 0, "requeueCount": 0}
        task.update(state="running", executionInfo=info)
        while child.poll() is None and not (job["terminated"] or task.get("terminated")):
            time.sleep(0.05)
        code = "TaskEnded" if child.poll() is None else "FailureExitCode"
        child.terminate()
        if child.wait():
            info |= {"failureInfo": {"category": "usererror", "code": code, "message": "The task ended"}}
        for output in spec["outputFiles"]:
            if not child.returncode or output["uploadOptions"]["uploadCondition"] == "taskcompletion":
                self.upload(folder, output["filePattern"], **output["destination"]["container"])
        task.update(state="completed", executionInfo=info | {"exitCode": child.returncode})

    def upload(self, folder, pattern, containerUrl, path):
        base, _, signature = containerUrl.partition("?")
        top = folder / pattern.partition("*")[0]
        files = {f"{path}/{file.relative_to(top)}": file for file in top.rglob("*")} if "*" in pattern else {path: top}
        for name, file in files.items():
            if file.is_file():
                headers = {"x-ms-blob-type": "BlockBlob", "Content-Type": "application/octet-stream"}
                fetch(Request(f"{base}/{name}?{signature}", file.read_bytes(), headers, method="PUT"))

    def state(self, job):
        states = {task["state"] for task in job["tasks"].values()}
        if job["terminated"]:
            return "terminating" if "running" in states else "completed"
        return (
            "completed"
            if job["spec"].get("onAllTasksComplete") == "terminatejob" and states <= {"completed"}
            else "active"
        )


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_any(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        status, answer = self.route(self.command, unquote(urlsplit(self.path).path).strip("/").split("/", 5)[1:], body)
        if status >= 400:
            answer = {"code": answer, "message": {"lang": "en-US", "value": answer}}
        data = answer if isinstance(answer, bytes) else json.dumps(answer).encode() if answer else b""
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = handle_any

    def route(self, method, parts, body):
        server = self.server
        if not self.headers.get("Authorization", "").startswith("SharedKey lab:"):
            return 403, "AuthenticationFailed"
        if not parts and method == "GET":
            return 200, {"value": []}
        if not parts:
            if server.spring("before"):
                return 503, "ServerBusy"
            if body["id"] in server.jobs or not re.fullmatch(r"[\w-]{1,64}", body["id"]):
                return 409, "JobExists"
            pool = body["poolInfo"]["autoPoolSpecification"]["pool"]
            nodes = ThreadPoolExecutor(pool["targetDedicatedNodes"] + pool["targetLowPriorityNodes"])
            server.jobs[body["id"]] = {"spec": body, "tasks": {}, "nodes": nodes, "terminated": False}
            return (503, "ServerBusy") if server.spring("made") else (201, None)
        if not (job := server.jobs.get(parts[0])):
            return 404, "JobNotFound"
        if method == "GET" and not parts[1:]:
            return 200, {"id": parts[0], "state": server.state(job)}
        if method == "GET" and parts[1:] == ["tasks"]:
            return 200, {"value": [{k: v for k, v in task.items() if k != "spec"} for task in job["tasks"].values()]}
        if method == "GET":
            return 200, (server.root / parts[0] / parts[2] / parts[4]).read_bytes()
        if server.state(job) != "active":
            return 409, "JobCompleted"
        if method == "PATCH":
            job["spec"].update(body)
            return 200, None
        if parts[1] == "terminate":
            job["terminated"] = True
            return 202, None
        if parts[1] == "tasks":
            task = job["tasks"][parts[2]]
            task.update({"terminated": True} if task["state"] == "running" else {"state": "completed"})
            return 204, None
        if server.refuse_tasks or len(body["value"]) > 100:
            return 400, "InvalidRequestBody"
        for spec in body["value"]:
            assert (
                spec["id"] not in job["tasks"]
                and re.fullmatch(r"[\w-]{1,64}", spec["id"])
                and spec["containerSettings"]["imageName"]
            )
            job["tasks"][spec["id"]] = task = {"id": spec["id"], "state": "active", "spec": spec}
            job["nodes"].submit(server.execute, job, task)
        server.spring("after")
        return 200, {"value": [{"status": "success", "taskId": spec["id"]} for spec in body["value"]]}
