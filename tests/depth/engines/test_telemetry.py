import os
import subprocess
import sys


def test_onnx_runtimes_telemetry_is_switched_off_before_it_loads():
    code = "import depth.engines, os, sys; "
    code += "print(os.getenv('ORT_DISABLE_TELEMETRY'), 'onnxruntime' in sys.modules)"
    unset = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=unset, text=True) == "1 False\n"
