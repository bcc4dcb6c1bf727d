"""A stand-in for the `osmo` command that keeps its documented quirks and really runs the tasks.

Its state is the folder $OSMO_STANDIN. A file faults/NAME there switches on the fault of that name.
"""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

STATE = Path(os.environ["OSMO_STANDIN"])
TOKEN = r"\{\{(output|workflow_id|(?:input|host):[\w-]+)\}\}"
TASK_KEYS = {
    "name",
    "image",
    "command",
    "args",
    "environment",
    "files",
    "inputs",
    "outputs",
    "credentials",
    "lead",
    "resource",
}


def fault(name, once=False):
    path = STATE / "faults" / name
    if path.exists():
        text = path.read_text() or "on"
        path.unlink() if once else None
        return text


def fail(status, message):
    print(f"Error message: {message}\nError code: 400")
    sys.exit(status)


def stored(url):
    return STATE / "bucket" / url.partition("://")[2]


def save(path, record):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_text(json.dumps(record))
    draft.replace(path)


def parse(file):
    import jinja2
    import yaml

    text = Path(file).read_text()
    for _ in range(2):
        hidden = re.sub(TOKEN, r"@@\1@@", text)
        try:
            text = re.sub(r"@@(.*?)@@", r"{{\1}}", jinja2.Template(hidden, undefined=jinja2.StrictUndefined).render())
        except jinja2.TemplateError as problem:
            fail(1, problem)
        text = yaml.safe_dump(yaml.safe_load(text))
    spec = yaml.safe_load(text)["workflow"]
    tasks = [task for group in spec["groups"] for task in group["tasks"]]
    names = [part["name"].lower().replace("_", "-") for part in (spec, *spec["groups"], *tasks)]
    if len(set(names)) < len(names) or not all(
        re.fullmatch(r"[a-z]([a-z0-9-]{0,62}[a-z0-9])?", name) for name in names
    ):
        fail(1, "bad names")
    if any(task.keys() - TASK_KEYS or task["resource"] not in spec["resources"] for task in tasks):
        fail(1, "bad task")
    if any(size["gpu"] > 8 or not re.fullmatch(r"\d+[MG]i", size["memory"]) for size in spec["resources"].values()):
        fail(1, "no node has these resources")
    if len(tasks) > 20:
        fail(2, "Workflow cannot have more than 20 tasks.")
    return spec


def register(spec, status, flags=()):
    for counter in range(1, 1000):
        folder = STATE / "workflows" / f"{spec['name']}-{counter}"
        if not folder.exists():
            save(folder / "record.json", {"spec": spec, "status": status, "flags": flags, "time": time.time()})
            return folder


def query(folder):
    record, groups = json.loads((folder / "record.json").read_text()), []
    for group in record["spec"]["groups"] if record["status"] != "FAILED_SUBMISSION" else ():
        path = folder / f"{group['name']}.json"
        waiting = [{"name": task["name"], "status": "SCHEDULING", "exit_code": None} for task in group["tasks"]]
        groups.append({"name": group["name"], "tasks": json.loads(path.read_text()) if path.exists() else waiting})
    states = {task["status"] for group in groups for task in group["tasks"]}
    live = any(state != "COMPLETED" and not state.startswith("FAILED") for state in states)
    status = "RUNNING" if live else max(states, default=record["status"])
    return {"name": folder.name, "status": status, "groups": groups}


def start(folder, task, hosts, root):
    tokens = {"output": root / "output", "workflow_id": folder.name, **hosts}
    (root / "output").mkdir(parents=True)
    for index, source in enumerate(task["inputs"]):
        tokens[f"input:{index}"] = shutil.copytree(stored(source["url"]), root / f"input{index}")
    paths = {file["path"]: root / Path(file["path"]).name for file in task["files"]}
    for file in task["files"]:
        paths[file["path"]].write_bytes(base64.b64decode(file["contents"]))

    def fill(word):
        return str(paths.get(word) or re.sub(TOKEN, lambda match: str(tokens[match[1]]), word))

    env = {"PATH": os.environ["PATH"], "TMPDIR": str(root), **{k: fill(v) for k, v in task["environment"].items()}}
    env |= {
        name: f"stored-{key}-of-{held}" for held, names in task["credentials"].items() for name, key in names.items()
    }
    return subprocess.Popen([*map(fill, task["command"] + task["args"])], cwd=root, env=env)


def run_group(folder, number, group):
    tasks, path = group["tasks"], folder / f"{group['name']}.json"
    hosts = {f"host:{task['name']}": f"127.{os.getpid() % 250 + 1}.{number}.{n + 1}" for n, task in enumerate(tasks)}
    rows = [{"name": task["name"], "status": "RUNNING", "exit_code": None, "retry_id": 0} for task in tasks]
    with tempfile.TemporaryDirectory(dir=STATE) as scratch:
        children = [start(folder, task, hosts if tasks[1:] else {}, Path(scratch, task["name"])) for task in tasks]
        save(path, [row | {"start_time": time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime())} for row in rows])
        while not (folder / "cancel").exists() and children[0].poll() is None and not any(c.poll() for c in children):
            time.sleep(0.05)
        codes = [child.poll() for child in children]
        status = "FAILED_CANCELED" if (folder / "cancel").exists() else "FAILED" if any(codes) else "COMPLETED"
        for task, child, code, row in zip(tasks, children, codes, rows):
            row.update(status=status, exit_code=code, start_time="2026-01-02T03:04:05.000006", node_name="node-3")
            if code is None:  # stopped, and so nothing is uploaded
                child.terminate()
                child.wait()
            elif not fault("lose-output"):
                shutil.copytree(Path(scratch, task["name"], "output"), stored(task["outputs"][0]["url"]))
    save(path, rows)


def workflow(verb, *words):
    if verb in ("query", "list") and fault("down"):
        fail(10, "Service unavailable")
    if verb == "validate":
        register(parse(words[0]), "FAILED_SUBMISSION") if fault("validate-leaves-record") else parse(words[0])
        print("Workflow validation succeeded.")
    elif verb == "submit":
        if fault("submit-lost", once=True):
            fail(10, "Connection reset")
        folder = register(parse(words[0]), "PENDING", words[1:])
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.Popen([sys.executable, __file__, "execute", folder], start_new_session=True, **quiet)
        if fault("submit-fails-late", once=True):
            fail(10, "Gateway timeout")
        print(json.dumps({"name": folder.name}))
    elif verb == "list":
        folders = STATE.glob(f"workflows/*{words[words.index('--name') + 1]}*")
        print(json.dumps({"workflows": [query(folder) for folder in sorted(folders)]}))
    elif not (folder := STATE / "workflows" / words[0]).exists():
        fail(2, "unknown workflow")
    elif verb == "query":
        print(json.dumps(query(folder)))
    elif fault("cancel-refused") or query(folder)["status"] != "RUNNING":
        print(f"Workflow cancelation failed for workflow {folder.name}: refused")
    else:
        (folder / "cancel").touch()
        print(json.dumps({"name": folder.name}))


def data(verb, url, *words):
    place = stored(url)
    if verb == "check":
        print(json.dumps({"status": "fail", "error": "AccessDenied"} if fault("no-access") else {"status": "pass"}))
    elif verb == "upload":
        place.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(words[0], place / Path(words[0]).name)
    elif verb == "list":
        keys = [str(path).partition("/bucket/")[2].partition("/")[2] for path in place.rglob("*")]
        print(*keys, "", f"Total {len(keys)} objects found", sep="\n")
    elif not os.path.isdir(words[0]):
        raise FileNotFoundError(words[0])
    elif place.exists():
        shutil.copytree(place, words[0], dirs_exist_ok=True)


if sys.argv[1] == "execute":
    groups = json.loads(Path(sys.argv[2], "record.json").read_text())["spec"]["groups"]
    with ThreadPoolExecutor(20) as threads:
        list(threads.map(lambda pair: run_group(Path(sys.argv[2]), *pair), enumerate(groups)))
else:
    with open(STATE / "calls", "a") as calls:
        print(*sys.argv[1:3], file=calls)
    {"workflow": workflow, "data": data}[sys.argv[1]](*sys.argv[2:])
