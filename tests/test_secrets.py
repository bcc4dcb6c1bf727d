"""Credentials reach no record, bundle or report, and nothing that htsweep writes is more readable than its source."""

import io
import json
import os
import re
import tarfile

import pytest

from htsweep.util import credentials

KEY = "k3y-0f-th3-t3st-9876"
TOKEN = "hf_" + "aB3" * 11
LOGGING = "open('results/log.csv', 'w').write('step,return\\n1,5\\n')\n"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def unpacked(data, name=""):
    """Every file of a tarball, and of the tarballs in it."""
    if not data.startswith(b"\x1f\x8b"):
        return {name: data}
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        files = {f"{name}/{one.name}": archive.extractfile(one).read() for one in archive if one.isfile()}
    return {inner: content for outer, data in files.items() for inner, content in unpacked(data, outer).items()}


def files_with_secret(paths, secret):
    return [name for path in paths for name, data in unpacked(path.read_bytes(), str(path)).items() if secret in data]


def written(lab):
    return [path for top in ("results", "staging") for path in (lab.root / top).rglob("*") if path.is_file()]


def exposed(lab, secret):
    return files_with_secret([path for path in written(lab) if path.stat().st_mode & 0o044], secret.encode())


def shared(lab, secret):
    """Return the places where the secret appears in the bundle and the report."""
    lab.cli("bundle", "s", "-o", lab.outside / "b.tar.gz")
    lab.cli("report", "s", "-o", lab.outside / "r.html")
    return files_with_secret([lab.outside / "b.tar.gz", lab.outside / "r.html"], secret.encode())


def submit(lab, program="", line="w.py", **options):
    lab.write("w.py", LOGGING + program)
    lab.sweep(line)
    return lab.said("submit", "s", "--wait", **options)


@pytest.mark.parametrize("name", [".env", ".netrc", "keys/id_rsa", ".aws/credentials", "wandb.key", "local.yaml"])
def test_a_private_file_is_readable_by_nobody_else_and_in_no_bundle(local, name):
    local.write(name, KEY).chmod(0o600)
    submit(local)
    assert exposed(local, KEY) == [] and shared(local, KEY) == []
    assert bool(files_with_secret(written(local), KEY.encode())) == (
        name in (".env", "local.yaml")
    )  # which jobs still get
    assert files_with_secret([local.outside / "b.tar.gz"], LOGGING.encode())


def test_a_job_gets_a_dotenv_that_is_an_input_and_the_error_says_so(lab):
    lab.write(".env", f"API_KEY={KEY}\n").chmod(0o600), lab.write(".gitignore", ".env")
    program = "import sys; print(open('.env').read().partition('=')[2], file=sys.stderr); sys.exit(sys.argv[-1] == '1')"
    assert "list it under `inputs`" in submit(lab, program, status=1)
    lab.settings("inputs: [.env]")
    lab.cli("submit", "s", 2, "--wait", status=1)
    assert KEY in lab.log(0, "err") and not lab.results().stat().st_mode & 0o077
    assert exposed(lab, KEY) == [] and shared(lab, KEY) == []


@pytest.mark.parametrize(("name", "settings"), [(".env", ""), ("conf/db.env", ""), (".env", "inputs: [.env]")])
def test_a_secret_that_jobs_were_given_is_masked_after_its_file_is_gone(local, name, settings):
    local.settings(settings)
    dotenv = local.write(name, f"DB_PASSWORD={KEY}\n")
    submit(local, f"open('results/log.csv', 'w').write('step,return,db\\n1,5,' + open({name!r}).read()[12:])")
    dotenv.unlink()
    assert KEY in local.files()["log.csv"] and shared(local, KEY) == []


@pytest.mark.parametrize("name", [".env", "data/answers.key"])
def test_a_dotenv_or_a_tracked_file_still_reaches_jobs_but_privately(local, name):
    local.write(name, f"LR=100\nAPI_KEY={KEY}\n")
    if name != ".env":
        local.commit()
    submit(local, f"open({name!r})")
    assert exposed(local, KEY) == [] and shared(local, "LR=100") == []


@pytest.mark.parametrize("rules", ["above", "global"])
def test_whatever_git_ignores_is_left_out(local, rules):
    local.git("init", "-q", local.outside)
    local.write("../.gitignore" if rules == "above" else "../ignored", "notes.txt\ncache/\n")
    local.git("config", "core.excludesFile", local.outside / "ignored")
    local.write("sub/notes.txt", KEY), local.write("cache/a", KEY)
    assert "keeps it from jobs" in submit(local, "open('sub/notes.txt')", status=1)
    assert files_with_secret(written(local), KEY.encode()) == []


def test_a_project_in_an_ignored_folder_keeps_its_code(local):
    local.git("init", "-q", local.outside)
    local.write("../.gitignore", "*\n")
    submit(local)
    assert local.scores() == [5]


@pytest.mark.parametrize("named", ["data", "data/inner", "data/inner/a"])
def test_an_input_in_a_closed_folder_stays_closed_even_if_it_was_staged_before(local, named):
    local.write("data/inner/a", KEY)
    local.settings(f"inputs: [{named}]\nexclude: [data/]")
    submit(local)
    (local.root / "data").chmod(0o700)
    local.cli("submit", "s", 2)
    (staged,) = (file["path"] for file in local.batches()[-1]["payload"]["files"] if file["role"] == "inputs")
    assert files_with_secret([local.root / staged], KEY.encode()) and not (local.root / staged).stat().st_mode & 0o077


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        (f"env: {{WANDB_API_KEY: {KEY}}}", "w.py"),
        (f"env: {{DB: 'postgres://me:{KEY}@db.example.org/runs'}}", "w.py"),
        (f"inputs: ['https://me:{KEY}@example.org/data']", "w.py"),
        (f"setup: ['export HF_TOKEN=\"{KEY}\"']", "w.py"),
        ("", f"w.py --hf-token {KEY}"),
        ("", f"w.py logger.api_key={KEY}"),
    ],
    ids=range(6),
)
def test_a_secret_in_a_setting_or_a_command_is_refused(local, settings, line):
    local.settings(settings)
    said = submit(local, line=line, status=2)
    assert "`secrets`" in said and KEY not in said and files_with_secret(written(local), KEY.encode()) == []


def test_a_secret_that_is_recorded_anyway_is_private_masked_and_repeats_no_run(local):
    local.settings(f"preflight: false\nenv: {{WANDB_API_KEY: env{KEY}}}")
    local.write("w.py", LOGGING)
    local.sweep(f"w.py --hf-token {KEY}1", f"w.py --hf-token {KEY}2")
    local.cli("submit", "s")
    local.settings("")
    assert "running 2 runs" in local.cli("submit", "s", 2) and not local.results().stat().st_mode & 0o077
    assert shared(local, KEY) == [] and local.scores(local.outside / "b.tar.gz") == [5] * 4


def test_a_secret_that_the_program_saves_is_readable_by_nobody_else(lab):
    lab.env["TOKEN"] = KEY
    lab.settings("secrets: [TOKEN]\nmetric: return")
    saving = "json.dump({'k': os.environ['TOKEN'], 'days': 3}, open(f'{name}.json', 'w'))"
    submit(lab, f"import json, os\nfor name in ('config', 'm'): {saving}")
    assert KEY in lab.files()["config.json"] and exposed(lab, KEY) == [] and shared(lab, KEY) == []
    assert lab.scores(lab.outside / "b.tar.gz", "-m", "days") == [3]


def test_an_output_that_the_program_made_private_stays_so(lab):
    submit(lab, f"import os; open('mine', 'w').write({KEY[:5]!r} + {KEY[5:]!r}); os.chmod('mine', 0o600)")
    assert lab.files()["mine"] == KEY and exposed(lab, KEY) == []


def test_without_secrets_a_colleague_can_read_the_results(local):
    submit(local)
    assert [path for path in written(local) if not path.stat().st_mode & 0o004] == []


def test_a_token_in_the_code_is_masked_in_the_bundle(local):
    submit(local, f"login = {TOKEN!r}\nclient = dict(api_key={KEY!r}, password=login)")
    assert shared(local, TOKEN) == [] and shared(local, KEY) == []
    assert shared(local, "client = dict(api_key='[secret2]', password=login)")


def test_a_secret_too_short_to_mask_is_refused(local):
    local.env["TOKEN"] = "hunter2"
    local.settings("secrets: [TOKEN]")
    assert "under 8 characters" in submit(local, status=2) and not local.batches()


@pytest.mark.parametrize(
    "text",
    [
        "--max-tokens 512", "TOKENIZERS_PARALLELISM=false", "--tokenizer bert-base-uncased", "--pad-token <pad>",
        "--eos_token endoftext1", "--use-auth-token True", '--hf-token "$HF_TOKEN"', "--sort-key eval/mean_reward",
        "--password-file ./pw", "--api-key EMPTY", "--pooling-token last_hidden", "--secret 42", "obs_key=observation",
        "docker://python:3.12@sha256:0123abcd", "https://me:${PASSWORD}@example.org", "--ms-per-token 0.125",
        "--hf-token --lr 1", "--run task-1234567890-1234567890-1234567890", "--cache-key resnet50-imagenet-v2",
        "--use_auth_token 1", "--instance_token ohwx1234", "--cache-key 0123456789abcdef0123", "--api-key env:FOO",
        '"found_password": 0.5', "PWD=/home/me/run1", "--render-pass forward", "http://host:8080/a@b",
        "--token-file tokens_v2.txt", "TOKEN_BUDGET=4096", "--bypass layer12345", "--token-type sentencepiece32k",
        "--token-mixer multiheadattention", "--key-encoder resnet50imagenet1k", "--forward-pass bf16_fused",
        "python -u pkg.module:function", "docker run --user 1000:1000", 'curl -u "me:$PASSWORD"',
    ],
)  # fmt: skip
def test_ordinary_values_are_not_taken_for_secrets(text):
    assert list(credentials.find(text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "--hf-token=S", "--password S", "w.py*--api-key*S*--lr*1", "MY_SERVICE_TOKEN=S", "aws_secret_access_key = S",
        json.dumps({"argv": ["--token", "S"]}), json.dumps({"setup": 'export A_SECRET="S"'}), "redis://:S@host",
        'os.environ["WANDB_API_KEY"] = "S"', "https://example.org/data?access_token=S&x=1",
        "DB_PASS=S", "HF_TOKEN_READ=S", "API_KEY_2=S", "--db-pass S", "https://S@example.org/r", "pg://u:S@h/db",
        "https://example.org/data?sv=1&sig=S", "curl -fsS -u me:S https://example.org", "curl --user 'me:S'",
        "Authorization: Basic S", "--auth me:S",
    ],
)  # fmt: skip
def test_credentials_in_text_are_masked(text):
    def filled(value):
        return re.sub(r"\bS\b", value, text)

    assert credentials.Masker([]).mask_text(filled(KEY)) == filled("[secret]")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("AWS_SECRET_ACCESS_KEY={}", "/" + "aB3" * 13),
        ("--token {}", "qwertyuiopasdfgh"),
        ("--hf-token-read {}", "qwertyuiopasdfgh"),
        ("wandb login --relogin {}", "0a" * 20),
        ("postgres://u:{}@h/db", "pa/ss99"),
        ("postgres://u:{}@h/db", "p@ss"),
    ],
)
def test_an_odd_secret_is_found_whole(text, secret):
    assert [found.value for found in credentials.find(text.format(secret))] == [secret]


@pytest.mark.parametrize("command", ["wandb login", "wandb login --relogin"])
def test_a_login_in_a_binary_file_is_found(command):
    assert credentials.Masker([]).is_in_binary(f"\0{command} {'0a' * 20}\0".encode())


def test_a_damaged_snapshot_does_not_stop_a_report(local):
    submit(local)
    (code,) = (file["path"] for file in local.batches()[-1]["payload"]["files"] if file["role"] == "code")
    (local.root / code).write_bytes(b"damaged")
    local.cli("report", "s", "-o", local.outside / "r.html")
    assert "return" in (local.outside / "r.html").read_text()


def test_code_about_secrets_is_left_as_it_is():
    code = """input("password: "); print("api_key=" + key + " ok", 'token='+my_token1+'x'); login(api_key=args.key)"""
    assert credentials.Masker([]).mask_text(code, quoted_only=True) == code
