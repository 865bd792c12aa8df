"""What the Dockerfile uninstalls is needed only by the demo and the test kit."""

import re
import subprocess
import sys
from importlib.metadata import packages_distributions

from tests.deploy.chart import ROOT


def run_as_in_the_image(program):
    removed = re.search(r"pip uninstall --yes (.*)", (ROOT / "Dockerfile").read_text())[1].split()
    modules = [
        module
        for module, owners in packages_distributions().items()
        if any(owner.replace("_", "-") in removed for owner in owners)
    ]
    assert {"cryptography", "rattler"} <= set(modules)
    prelude = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
    return subprocess.run([sys.executable, "-c", prelude + program], capture_output=True, text=True)


def test_all_but_the_demo_and_the_test_kit_can_be_imported():
    ran = run_as_in_the_image(
        """if True:
        import importlib, pkgutil, dra, dra_example, dra.testing.manifests
        for package in (dra, dra_example):
            for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                if not found.name.startswith(("dra.testing", "dra.cli.demo")):
                    print(importlib.import_module(found.name).__name__)
        """
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    assert {"dra.cli.serving", "dra.node.server", "dra.kube.session"} <= set(ran.stdout.split())


def test_the_demo_says_what_it_lacks():
    ran = run_as_in_the_image("from dra.cli.app import main; sys.argv = ['dra', 'demo']; main()")
    assert ran.returncode == 2
    assert "pip install cryptography py-rattler" in ran.stderr
