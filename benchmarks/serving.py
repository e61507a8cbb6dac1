"""What serving's features cost, each timed in turns with its plain call: `serving.py LIBRARY`.

`hipkiln bench` times one problem after another. On a GPU at its power limit, two of its rows can
differ by a tenth for that reason alone.
"""

import sys
from dataclasses import replace

import hipkiln
from hipkiln.ops.attention.workloads import flops
from hipkiln.tools.bench.measure import side_by_side
from hipkiln.tools.bench.suites import named

ROUNDS = 21
FEATURES = [
    ("page_size", 16, ["d256-4k-causal", "d256-8k-causal", "decode-b64", "decode-b1-32k"]),
    ("page_size", 16, ["plain-4k"]),
    ("alibi", True, ["plain-4k"]),
    ("kv_dtype", "fp8", ["prefill-paged"]),
    ("out_scale", 0.01, ["prefill-paged", "decode-ragged"]),
    ("batch_invariant", True, ["decode-b64-paged", "decode-one-long", "prefill-paged"]),
    ("batch_invariant", True, ["latent-fp8-cache"]),
]


def main(folder):
    library, shapes = hipkiln.load(folder), named(["standard", "traffic"])
    print(f"{library.device.product}: median device time")

    for feature, value, names in FEATURES:
        for name in names:
            problems = shapes[name], replace(shapes[name], **{feature: value})
            plain, own = side_by_side(library, problems, ROUNDS)
            print(f"{name}, {feature}: {own:.1f} us, {plain:.1f} without: {own / plain:.2f}")

    whole = shapes["mixed-paged"]
    halves = replace(whole, batch=1, seqlen_q=2048), replace(whole, batch=63, seqlen_q=1)
    both, prefill, decode = side_by_side(library, [whole, *halves], ROUNDS)
    print(
        f"mixed-paged: {both:.1f} us, its halves {prefill:.1f} and {decode:.1f}: "
        f"{both / (prefill + decode):.2f} of their sum"
    )

    for name, featured, plain in (
        ("long-16k-window", shapes["long-16k-window"], shapes["long-16k"]),
        ("llama70b, softcap", replace(shapes["llama70b"], softcap=30.0), shapes["llama70b"]),
    ):
        times = side_by_side(library, [featured, plain], ROUNDS)
        own, best = flops(featured) / times[0] / 1e6, flops(plain) / times[1] / 1e6
        print(f"{name}: {own:.0f} TFLOP/s, {best:.0f} without: {own / best:.2f} of its speed")


if __name__ == "__main__":
    main(*sys.argv[1:])
