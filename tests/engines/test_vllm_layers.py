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


@pytest.mark.vllm
@pytest.mark.parametrize("kind", ["paged", "latent"])
def test_a_step_built_for_capture_serves_other_lengths(kind, vllm_environment):
    subprocess.run([sys.executable, "-m", "engines.captured", kind, "cpu"], check=True, timeout=600)


@pytest.mark.gpu
@pytest.mark.vllm
@pytest.mark.parametrize("kind", ["paged", "latent"])
def test_a_graph_replays_a_step_with_other_lengths(kind, vllm_on_the_gpu):
    subprocess.run(
        [sys.executable, "-m", "engines.captured", kind, "cuda"], check=True, timeout=600
    )
