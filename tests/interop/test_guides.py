"""The manual's guides run as they are written."""

import os
import re
import subprocess

from peers import LOCKSTEP, ROOT, SMOLLM2, download, load


def run_guide(name, folder):
    """Runs the guide's `sh` blocks in a stand-in for the checkout, and returns the page and all that they print."""
    page = (ROOT / "docs/guides" / name).read_text()
    for shared in ("configs", "docs"):
        (folder / shared).symlink_to(ROOT / shared)
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    environment = {**os.environ, "PATH": f"{LOCKSTEP.parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return page, done.stdout + done.stderr


def test_pretraining(tmp_path):
    _, output = run_guide("pretrain.md", tmp_path)
    assert "resumed from step 50" in output and "finished 100 steps" in output
    assert load(tmp_path / "models/first").config.model_type == "llama"


def test_fine_tuning(folder):
    download(SMOLLM2)
    page, output = run_guide("fine-tune.md", folder)
    answer = re.search(r"model answers `(.*?)`", page)[1]
    assert answer in output.splitlines()
    assert "for 3.00 epochs" in output and "the best checkpoint is that of step" in output


def test_tuning_on_preferences(folder):
    download(SMOLLM2)
    page, output = run_guide("preferences.md", folder)
    for answer in re.findall(r"(?:it says|model answers) `(.*?)`", page):
        assert answer in output.splitlines()
    assert re.search(r"step +1/10 \| loss 0.6931", output)


def test_going_to_a_cluster(tmp_path):
    _, output = run_guide("cluster.md", tmp_path)
    assert "resumed from step 10" in output and "finished 20 steps" in output
