import os
import subprocess
import sys

CODE = """
import os, sys

class Spy:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            sys.exit(os.environ.get("ORT_DISABLE_TELEMETRY") != "1")

sys.meta_path.insert(0, Spy())
import rlgrad.replay.cpu
sys.exit("It was never imported.")
"""


def test_onnx_runtimes_telemetry_is_off_before_it_is_imported():
    variables = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.run([sys.executable, "-c", CODE], env=variables).returncode == 0
