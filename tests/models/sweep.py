"""`make models`: compares every type of model that transformers has with eager attention.

Verdicts are kept in build/models, so a run resumes. A change to the code that they depend on starts
afresh. Types that are named on the command line are judged again.
"""

import hashlib
import json
import os
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

import hipkiln
from hipkiln import toolchain
from hipkiln.matrix import make_instance
from models.compare import OUTCOMES, WRONG, Verdict, judge

KINDS = sorted(CONFIG_MAPPING_NAMES)
FOLDER = Path(__file__).parents[2] / "build" / "models"


def build_library(folder):
    """Kernels that serve any call, with tiles as small as the models."""
    axes = {"dtype": "bf16", "kv_layout": "paged", "scores": "general"}
    axes |= {"masks": "any", "pipeline": "baseline"}
    small = {"tile": {"q": 32, "kv": 32}, "waves": 1}
    dims = [
        {"head_dim": 64} | small,
        {"head_dim": 128} | small,
        {"head_dim": 576, "head_dim_v": 512},
    ]
    instances = [make_instance("attention", "gfx942", **axes, **each) for each in dims]
    toolchain.build(instances, folder)
    return {"HIPKILN_LIBRARY": str(folder), "HIPKILN_DEVICE": "emulator:gfx942"}


def ledger():
    """The file of verdicts. Its name has a hash of the adapter's code and of the sweep's."""
    package = Path(hipkiln.__file__).parent
    files = [package / "transformers.py", *package.glob("integrations/**/*.py")]
    files += Path(__file__).parent.glob("*.py")
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()
    return FOLDER / f"{transformers.__version__}-{digest[:12]}.json"


def main(named):
    torch.set_num_threads(1)
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    warnings.simplefilter("ignore")
    os.environ |= build_library(FOLDER / "library")
    file = ledger()
    kept = json.loads(file.read_text()) if file.exists() else {}
    for kind in named or [kind for kind in KINDS if kind not in kept]:
        start = time.process_time()
        kept[kind] = verdict = judge(kind)
        seconds = time.process_time() - start
        print(f"{kind:32}{seconds:5.1f} s  {verdict.outcome}  {verdict.detail}", flush=True)
        file.with_suffix(".new").write_text(json.dumps(kept, indent=0))
        file.with_suffix(".new").replace(file)

    verdicts = {kind: Verdict(*fields) for kind, fields in kept.items()}
    counts = Counter(verdict.outcome for verdict in verdicts.values())
    print(f"\nOf {len(verdicts)} types in transformers {transformers.__version__}:")
    for outcome in OUTCOMES:
        print(f"{counts[outcome]:5}  {outcome}")
    print(f"{sum(each.padded for each in verdicts.values()):5}  of the right ones took padding")
    print(
        f"{sum(each.cached for each in verdicts.values()):5}  of the right ones took cached steps"
    )
    return [f"{kind}: {each.detail}" for kind, each in verdicts.items() if each.outcome == WRONG]


if __name__ == "__main__":
    sys.exit("\n".join(main(sys.argv[1:])) or 0)
