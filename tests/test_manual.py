"""The manual's links, and the tutorials that no other test follows."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import EXAMPLES, dra

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "driver-example/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def prose(path):
    return re.sub(r"(?s)```.*?```", "", path.read_text())


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return tmp_path


@pytest.mark.parametrize("page", ["README.md", "docs/policies.md"])
def test_a_plan_prints_what_is_shown(folder, page):
    (folder / "cabling.py").write_text(blocks("docs/policies.md", "python")[0])
    command, _, shown = blocks(page, "console")[0].removeprefix("$ dra ").partition("\n")
    assert dra(*shlex.split(command)).out.split() == shown.split()


def test_the_plugin_keeps_pods_off_the_labelled_node(folder):
    (folder / "maintenance.py").write_text(blocks("docs/plugins.md", "python")[0])
    (folder / "scheduler.yaml").write_text(blocks("docs/plugins.md", "yaml")[0])
    cluster = folder / "examples/cluster.yaml"
    labelled = "{name: n2, labels: {example.com/repair: due}}"
    cluster.write_text(cluster.read_text().replace("{name: n2}", labelled))
    result = dra(*shlex.split(blocks("docs/plugins.md", "sh")[0])[1:], "-ojson")
    assert [pod["node"] for pod in result.json["pods"]] == ["n1", None, None]


@pytest.mark.kubernetes(since="1.31", once=True)
async def test_the_node_driver_passes_its_test(folder, cluster, monkeypatch):
    driver, *_, its_test = blocks("docs/node-driver.md", "python")
    (folder / "ports.py").write_text(driver)
    monkeypatch.syspath_prepend(folder)
    exec(its_test, names := {})
    await names["test_a_pod_gets_its_port"](cluster)


def test_the_node_driver_says_in_one_line_why_it_cannot_start(folder):
    (folder / "ports.py").write_text(blocks("docs/node-driver.md", "python")[0])
    ran = subprocess.run([sys.executable, "ports.py", "N 1"], capture_output=True, text=True)
    assert ran.stderr.startswith("node must be a lower-case DNS name")


def test_the_architecture_page_names_only_files_that_exist():
    named = set(re.findall(r"`([\w/]+/\w+\.py)`", prose(ROOT / "docs/architecture.md")))
    assert len(named) > 10
    assert [
        path for path in named if not any((top / path).exists() for top in (ROOT, ROOT / "dra"))
    ] == []
