"""Input past a limit is refused at once: here under a cap on memory and processor time."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource, struct, zlib
from pathlib import Path
import psutil, dpm
from dpm.data.images import read_image

dpm.load, dpm.read_dataset
room = psutil.Process().memory_info().vms + (300 << 20)
resource.setrlimit(resource.RLIMIT_AS, (room, room))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

def sparse(name, size=3 << 30):
    Path(name).parent.mkdir(exist_ok=True)
    with open(name, "wb") as file:
        file.truncate(size)
    return name

header = b"IHDR" + struct.pack(">IIBBBBB", 14000, 14000, 8, 2, 0, 0, 0)
chunks = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in (header, b"IDAT"))
Path("a.png").write_bytes(b"\\x89PNG\\r\\n\\x1a\\n" + chunks)
for read, path in [
    (read_image, "a.png"),
    (dpm.read_dataset, sparse("voc/a.xml")),
    (dpm.read_dataset, sparse("coco/a.json")),
    (dpm.read_dataset, sparse("yolo/classes.txt")),
    (dpm.load, sparse("model.safetensors", 17 << 30)),
    (dpm.load, sparse("model.mat")),
]:
    try:
        read(path)
    except dpm.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limit on address space")
def test_oversized_input(tmp_path):
    result = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert ["limit" in line for line in result.stdout.splitlines()] == [True] * 6, result.stdout + result.stderr
