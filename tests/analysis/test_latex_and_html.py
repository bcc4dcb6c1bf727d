"""The tables, figures and report of a small benchmark, checked with a real LaTeX and a real browser."""

import os
import re
import shutil
import subprocess

import pytest
import standins
from conftest import REPOSITORY, Lab

import htsweep

pytestmark = pytest.mark.slow
METHODS = ["ours", "b", "c", "d"]
NASTY = r"[<b>&_%$x^$#~\{ λ≤Δ"
PROGRAM = """awk -v gain=$2 -v task=${4#*-} -v seed=$HTSWEEP_SEED 'BEGIN {
srand(seed + 9 * task + 99 * gain); print "step,return"
for (n = 0; n <= 20; n++) print n * 50000 "," task * (gain * n + 10 * rand() - 50) }' > results/log.csv"""


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("print") / "project", "local")
    lab.write("p.sh", PROGRAM)
    for gain, name in enumerate(METHODS):
        lab.sweep(
            *(f"bash p.sh --gain {4 - gain} --task task-{task} --out {'x' * 90}" for task in range(1, 9)), name=name
        )
        lab.cli("submit", name, 5)
    lab.settings(f"labels:\n  sweep: {{ours: Ours, b: '{NASTY}', c: _c}}\n  return: 'R_$t$'")
    return lab


def test_the_tables_and_figures_compile_into_a_paper(benchmark):
    standins.require("latex", shutil.which("pdflatex"))
    for name, *words in (
        ("a", "--pivot", "sweep"),
        ("b", "--aggregate", "--normalize", "minmax"),
        ("c", "--pivot", "task"),
    ):
        benchmark.cli("table", *METHODS, *words, "-o", f"{name}.tex")
    benchmark.cli("compare", *METHODS, "-o", "d.tex")
    benchmark.cli("plot", *METHODS, "-o", "curves.pdf")
    htsweep.plot(METHODS, kind="aggregate", project=benchmark.root).savefig(benchmark.root / "aggregate.pdf")
    body = r"\input{a}\par\input{b}\par\input{c}\par\input{d}\includegraphics{curves}\includegraphics{aggregate}"
    benchmark.write(
        "paper.tex", r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}" + body + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=benchmark.root, capture_output=True, text=True, errors="replace", timeout=120)
    assert done.returncode == 0, done.stdout
    assert re.search(r"task-1 & \\textbf\{3\d\.\d\} \{\\scriptsize \[.*\$-\$", (benchmark.root / "a.tex").read_text())
    for name in ("curves", "aggregate"):
        content = (benchmark.root / f"{name}.pdf").read_bytes()
        assert b"/FontFile2" in content and b"/Type3" not in content


@pytest.mark.parametrize(
    ("kind", "size"), [("curves", (3.25, 4.5)), ("aggregate", (3.25, 2.4)), ("efficiency", (3.25, 2.4))]
)
def test_at_a_columns_width_nothing_is_cut_off_and_labels_stay_text(benchmark, kind, size):
    figure = htsweep.plot(METHODS, kind=kind, normalize="minmax", size=size, project=benchmark.root)
    figure.draw_without_rendering()
    left, bottom, right, top = figure.get_tightbbox().extents
    assert min(left, bottom) >= 0 and right <= size[0] and top <= size[1]
    texts = figure.findobj(lambda one: hasattr(one, "get_parse_math") and "$" in one.get_text())
    assert NASTY in [text.get_text() for text in texts] and not any(text.get_parse_math() for text in texts)
    assert figure.findobj(lambda one: hasattr(one, "get_parse_math") and one.get_text() == "_c")


def test_the_report_fits_a_phone(benchmark, tmp_path):
    standins.require("chromium", shutil.which("chromium"))
    benchmark.cli("report", *METHODS, "-o", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert re.findall(r'<img alt="(\w+)"', page) == ["curves", "aggregate", "efficiency", "improvement", "profile"]
    assert (
        "<b>" not in page
        and 'class="number best"' in page
        and "Optimality gap" in page
        and "is better), all pairs;" in page
    )
    assert not re.search(r'(src|srcset|href)="(?!data:)|url\(|@import', page)
    fits = "p.documentElement.scrollWidth <= 390, [...p.images].every(image => image.width > 300)"
    measure = f"const p = f.contentDocument; document.title = [{fits}]"
    (tmp_path / "phone.html").write_text(f'<iframe id="f" src="r.html" width="390" onload="{measure}"></iframe>')
    quiet = ["--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    command = [
        "chromium",
        "--headless",
        "--disable-gpu",
        *quiet,
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path}/user",
    ]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    env = {**os.environ, "HOME": str(tmp_path)}
    done = subprocess.run(
        [*command, "--dump-dom", (tmp_path / "phone.html").as_uri()],
        env=env,
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert "<title>true,true</title>" in done.stdout, done.stdout + done.stderr


def test_a_projects_copy_of_a_released_template_still_renders(benchmark, tmp_path):
    released = (REPOSITORY / "tests/data/report-as-released.html.j2").read_text()
    for addition in ("", "<p>Our lab</p>"):
        template = benchmark.write("templates/report.html.j2", released + addition)
        benchmark.cli("report", "ours", "-w", "task=task-1", "-o", tmp_path / "r.html")
        template.unlink()
        page = (tmp_path / "r.html").read_text()
        assert "<h2>Curves</h2>" in page and "<figcaption>" not in page and addition in page and "base64,iVBOR" in page
