"""The examples in the docs work, and their links resolve."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rotbench.sweeps import read_sweep
from rotbench.sweeps.plan import plan_sweep

from .harness.patches import apply_patches
from .harness.support import invoke_cli

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "docs/examples"


@pytest.mark.parametrize(
    "loss",
    ["head.loss(net(inputs), target)", "torch.nn.functional.mse_loss(head(net(inputs)), target)"],
)
def test_five_lines_learn(capsys, loss):
    source = (EXAMPLES / "five_lines.py").read_text()
    exec(source.replace("head.loss(net(inputs), target)", loss), {})
    assert float(re.search(r"[\d.]+", capsys.readouterr().out)[0]) < 5


@pytest.mark.slow
def test_tutorial_runs_and_prints_its_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, stdout = (ROOT / "docs/tutorial.md").read_text(), ""
    for name, language, content in re.findall(r"(?s)(?:as `(\S+)`[^`]*)?```(\w+)\n(.*?)```", text):
        if name:
            Path(name).write_text(content)
        for program, *arguments in map(
            shlex.split, content.splitlines() if language == "sh" else ()
        ):
            if program == "rotbench":
                with apply_patches(["no-ray", "no-figures"]):
                    stdout = invoke_cli(*arguments).stdout
            elif path := {"python": sys.executable}.get(program) or shutil.which(program):
                subprocess.run([path, *arguments], stdin=subprocess.DEVNULL, check=True)
        if language == "text":
            expected, actual = (
                dict(re.findall(r"(?m)^(\S+) +([\d.]+) ±", t)) for t in (content, stdout)
            )
            assert len(expected) >= 4 and expected.keys() == actual.keys()
            assert all(
                0.7 < float(actual[method]) / float(expected[method]) < 1.4 for method in expected
            )
    assert Path("paper.pdf").exists() or not shutil.which("pdflatex")


def test_search_example_gives_each_method_the_same_budget():
    searches = plan_sweep(read_sweep(str(EXAMPLES / "tuned.yaml"))).searches
    assert [search.size for search in searches] == [27] * 3


def test_reference_and_glossary_match_the_code():
    for name, text in runpy.run_path(ROOT / "docs/write_reference.py")["render_pages"]().items():
        assert (ROOT / "docs" / name).read_text() == text, "run docs/write_reference.py"


def test_links_resolve_to_files_and_headings():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                titles = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in slugs, (page, name, anchor)
