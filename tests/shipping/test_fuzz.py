"""The C planner of every op, on random problems, under ASan and UBSan. See fuzz_planner.c.

FUZZ_SEED and FUZZ_ROUNDS make it another run, or a longer one.
"""

import os

from hipkiln.generate import render, tree
from hipkiln.matrix import select
from hipkiln.matrix.tables import Finding, Tuning
from shipping.helpers import HERE, ROOT, needs_programs, run

SEED = os.environ.get("FUZZ_SEED", "1")
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "200000"))
SANITIZERS = "address,undefined,float-cast-overflow,float-divide-by-zero"
MEASURED = {
    "attention": [
        f"attention --batch=4 --heads=4 --seqlen-q={queries} --seqlen-k=6000"
        for queries in (1, 3, 3000)
    ],
    "attention_backward": ["attention_backward --batch=4 --heads=4 --seqlen-q=3000"],
    "gemm_fp8": [f"gemm --m={m} --n=6000 --k=6000" for m in (16, 6000)],
    "gemm_mx": [f"gemm_mx --m={m} --n=6000 --k=6016 --groups=200" for m in (16, 6000)],
}


def made_up_table(instances):
    """Spread over the rows with no regard for whether they can serve their problems."""
    findings = []
    for index, instance in enumerate(each for each in instances if each.op in MEASURED):
        flags = MEASURED[instance.op][index % len(MEASURED[instance.op])]
        device = ("tuned", instance.arch.name, (40, 132, 256, 304)[index % 4])
        findings.append(Finding(*device, flags, instance.name, 1 + index % 7, 1.0, "", {}))
    return Tuning(tuple(findings))


def test_the_planner_answers_anything_soundly(tmp_path):
    needs_programs("gcc")
    instances = select(
        ROOT / "instances.yaml", ["default", "training", "variants", "tuning"], ["all"]
    ).instances
    sources = render.shipped_sources() | render.render(instances, made_up_table(instances))
    tree.sync(tmp_path, {p: text for p, text in sources.items() if p.endswith((".c", ".h"))})
    files = (*tmp_path.glob("dispatch/**/*.c"), HERE / "fuzz_planner.c")
    flags = ("-std=c11", "-g1", f"-fsanitize={SANITIZERS}", "-fno-sanitize-recover=all")
    run("gcc", *flags, "-Idispatch", "-Iinclude", *files, "-o", "fuzz", cwd=tmp_path)
    answers = list(map(int, run(tmp_path / "fuzz", SEED, str(ROUNDS)).split()))
    assert answers.pop() == 0  # The merge never needs a workspace.
    assert len(answers) == 19 and min(answers) > ROUNDS / 1000  # Each op gave each status often.
