"""Frozen samples of what dra stores."""

from pathlib import Path

import yaml

SAMPLES = yaml.safe_load((Path(__file__).parents[1] / "stored/0.1.yaml").read_text())


def content(manifest):
    return {k: v for k, v in manifest.items() if k not in ("apiVersion", "kind", "metadata")}
