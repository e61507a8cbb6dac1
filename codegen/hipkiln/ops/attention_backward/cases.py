"""The problems that try one backward instance: at its edges, under load, and in its loop."""

from collections.abc import Iterator, Mapping
from typing import Any

from hipkiln.ops.attention.extras import variant_in
from hipkiln.ops.attention_backward.problem import BackwardProblem
from hipkiln.ops.layout import ceil_div

_DROPOUT_P = 0.25


def _own_fields(name: str, axes: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a problem that names this instance, at the largest head dims that it serves."""
    return {
        "instance": name,
        **{axis: axes[axis] for axis in ("dtype", "head_dim", "head_dim_v")},
        "views": "unaligned" if axes["loads"] == "narrow" else "strided",
        "heads": 1,
        "num_splits": 1,
        "dropout_p": _DROPOUT_P if axes["dropout"] == "with" else None,
        "variant": (variant := variant_in(axes)) and variant.text,
    }


def edge_cases(name: str, axes: Mapping[str, Any]) -> Iterator[BackwardProblem]:
    """Lengths below, at and above each tile edge, under each layout and feature that it serves."""
    step, own = axes["tile"]["q"], axes["tile"]["kv"]
    common = _own_fields(name, axes)

    def case(**fields: Any) -> BackwardProblem:
        return BackwardProblem(**common | fields)

    yield case(seqlen_q=3 * step, seqlen_k=own, views="contiguous")
    # A query pass owns more queries than a step has, and walks over fewer keys than a tile has.
    yield case(seqlen_q=own + 1, seqlen_k=own + 3, causal=True, lse=True, late_peak=True)
    yield case(
        heads=2,
        kv_heads=1,
        seqlen_q=(step + 1, 0, step - 1, 3),
        seqlen_k=(step - 1, 2, own + 1, 0),
        causal=True,
        sinks=True,
        lse=True,
    )
    # On few compute units, some of its tiles walk up the queries, and others down.
    yield case(batch=2, heads=2, kv_heads=1, seqlen_q=own + step + 1, causal=True)
    # Keys that no query sees lie before the window, and after the cache's length.
    yield case(
        seqlen_q=step + 3,
        seqlen_k=(own + step + 12, 5),
        head_dim=max(8, common["head_dim"] - 8),
        head_dim_v=max(8, common["head_dim_v"] - 24),
        window=(7, 2),
        scale=-0.2,
    )
    yield case(heads=4, kv_heads=2, seqlen_q=(step + 2, 1), seqlen_k=(19, 3), num_splits=3)
    yield case(seqlen_q=2, seqlen_k=9, causal=True, scale=0.0, num_splits=2)
    if axes["masks"] != "none":
        yield case(seqlen_q=(2 * step + 1, 0, 3), seqlen_k=(own + 9, 2, 5), key_spans="random")
        yield case(seqlen_q=2 * own + 5, key_spans=f"documents:{own + 1}", num_splits=2)
        yield case(seqlen_q=step, seqlen_k=2 * own + 1, key_spans=f"padding:{own + 3}")
    if axes["masks"] == "any":
        yield case(heads=2, kv_heads=1, seqlen_q=(step + 1, 2), seqlen_k=(9, 40), mask="random:4")
        yield case(seqlen_q=5, seqlen_k=step + 3, mask="tree", key_spans="random")
        yield case(seqlen_q=(2 * own + 21, 3), mask=f"documents:{own + step + 17}")
        yield case(seqlen_q=step + 1, seqlen_k=2 * own + 1, mask=f"padding:{own + 3}", causal=True)
    if axes["scores"] != "plain":  # Only the peak comes near the first cap.
        few: dict[str, Any] = {"seqlen_q": step + 1, "seqlen_k": step + 3}
        yield case(**few, softcap=16.0, late_peak=True, dropout_p=None)
        yield case(**few, batch=2, heads=2, kv_heads=1, softcap=1.5, alibi=True, causal=True)
    if axes["scores"] == "general":
        few = {"heads": 2, "kv_heads": 1, "seqlen_q": (step + 1, 2), "seqlen_k": (9, step + 3)}
        yield case(**few, bias="bf16", causal=True)
        if axes["passes"] == 2:
            yield case(**few, bias="fp32", bias_axes="bhqk", softcap=1.5, window=(5, 1))
            yield case(**few, bias="fp16", bias_axes="k", sinks=True)


def soak_cases(name: str, axes: Mapping[str, Any], compute_units: int) -> Iterator[BackwardProblem]:
    """A query sees at most two tiles of keys, so that the order of its additions changes no bit."""
    step, own = axes["tile"]["q"], axes["tile"]["kv"]
    common: dict[str, Any] = _own_fields(name, axes) | {"heads": 6, "kv_heads": 2}
    if axes["loads"] == "wide":
        common["views"] = "contiguous"
    batch = ceil_div(compute_units, 2)
    yield BackwardProblem(**common, batch=batch, seqlen_q=3 * step, seqlen_k=2 * own)

    lengths: Any = [3 * own + 5 - i * 37 % (2 * own) for i in range(ceil_div(batch, 2))]
    features: dict[str, Any] = {"window": (own - 1, 0), "sinks": True, "num_splits": 2}
    if axes["scores"] != "plain":
        features |= {"softcap": 30.0, "alibi": True}
    if axes["masks"] != "none":
        features |= {"key_spans": "random", "mask": "keys:9" if axes["masks"] == "any" else None}
    yield BackwardProblem(**common | features, seqlen_q=lengths)


def steady_cases(name: str, axes: Mapping[str, Any]) -> dict[str, BackwardProblem]:
    """One unmasked tile of keys, under many steps of queries."""
    tile = axes["tile"]
    fields = _own_fields(name, axes) | {"seqlen_q": 32 * tile["q"], "seqlen_k": tile["kv"]}
    return {"plain": BackwardProblem(**fields)}
