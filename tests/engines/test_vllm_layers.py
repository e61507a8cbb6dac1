import ast
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = ast.parse(Path(__file__).with_name("layers.py").read_text())
SCENARIOS = [
    node.name
    for node in SOURCE.body
    if isinstance(node, ast.FunctionDef) and not node.args.args and not node.decorator_list
]


@pytest.mark.vllm
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(scenario, vllm_environment):
    subprocess.run([sys.executable, "-m", "engines.layers", scenario], check=True, timeout=600)
