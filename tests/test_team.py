"""Two processes under torchrun do what one does."""

import json
import subprocess
import sys
from pathlib import Path

import dpm

DYING = """
import os, signal
from dpm import team
from dpm.cli.main import run
from dpm.journal import Journal

add = Journal.add
def add_and_die(journal, name, result):
    add(journal, name, result)
    if team.rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
Journal.add = add_and_die
run()
"""


def torchrun(*arguments, program=("-m", "dpm")):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    result = subprocess.run([*command, *program, *arguments], capture_output=True, text=True, timeout=300)
    return result.returncode, result.stdout + result.stderr


def test_a_killed_worker_stops_the_run_which_resumes_to_the_same_detections(cli, weights, scenes):
    command = ("detect", f"source={scenes}/JPEGImages", f"weights={weights}", "device=cpu")
    Path("dying.py").write_text(DYING)
    status, text = torchrun(*command, program=["dying.py"])
    assert (status != 0, "another worker stopped; the same command resumes" in text) == (True, True), text
    assert not Path("runs/detect/detections.json").exists()

    status, text = torchrun(*command)
    assert (status, text.count("Resuming"), text.count("in 36 images")) == (0, 1, 1), text
    cli(*command, "out=alone")
    assert Path("runs/detect/detections.json").read_text() == Path("alone/detections.json").read_text()
    assert len(list(Path("runs/detect/images").glob("*.jpg"))) == 36


def test_training_and_evaluation_are_the_same(cli, scenes):
    train = ("train", f"data={scenes}", "model=rigid", "recipe.stages.parts.relabelings=1", "device=cpu")
    evaluate = ("evaluate", f"data={scenes}", "weights=runs/train/model.safetensors", "device=cpu")
    for command in (train, evaluate):
        status, text = torchrun(*command)
        assert status == 0, text
        assert cli(*command, "out=alone")[0] == 0
    assert dpm.load("runs/train").fingerprint() == dpm.load("alone").fingerprint()
    shared, alone = (json.loads(Path(folder, "metrics.json").read_text()) for folder in ("runs/evaluate", "alone"))
    assert shared == alone
    assert alone["map"] > 0.5
