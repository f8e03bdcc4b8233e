import re
from dataclasses import replace

import pytest

from jaxcnn.ops import backend
from jaxcnn.weights import pretrained
from tests.support import ROOT, save_random_generator

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_python_examples_run(image_files, weights_file, monkeypatch, capsys):
    monkeypatch.setattr(pretrained, "download_weights", lambda network: weights_file)
    # Direct convolutions compile faster.
    monkeypatch.setattr(backend, "CPU_BACKEND", replace(backend.CPU_BACKEND, convolution="direct"))
    save_random_generator("feed-forward", "generator.pth")
    examples = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.S
    )
    exec("\n".join(examples), {})
    assert capsys.readouterr().out.startswith("(48, 64, 3)")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
