"""How the specialised pipelines settle `auto`, and what they refuse."""

import pytest

from hipkiln.matrix import make_instance
from hipkiln.ops import OPS
from hipkiln.ops.base import Unworkable

ATTENTION = OPS["attention"]


def make(arch, pipeline, **axes):
    own = {"dtype": "bf16", "head_dim": 128, "pipeline": pipeline}
    return make_instance("attention", arch, **own | axes)


def test_auto_shrinks_the_tile_and_says_why():
    assert make("gfx950", "persistent").notes == ()
    instance = make("gfx950", "persistent", head_dim=160)
    assert instance.tile_kv == 32
    assert instance.notes == ("tile 256x64 needs about 280 registers; a wave has 256",)


@pytest.mark.parametrize(
    ("arch", "pipeline", "axes", "reason"),
    [
        ("gfx950", "persistent", {"head_dim": 160, "tile": {"kv": 64}}, "about 280 registers"),
        (
            "gfx950",
            "persistent",
            {"tile": {"q": 128}},
            "needs tile.q 256 in this configuration, not 128",
        ),
        ("gfx950", "persistent", {"scores": "general"}, "plain or computed scores"),
        ("gfx1201", "persistent", {}, "is for CDNA"),
        ("gfx1100", "direct_k", {}, "needs 512 registers a lane"),
        ("gfx942", "direct_k", {"kv_dtype": "fp8"}, "16-bit K and V"),
        ("gfx950", "direct_k", {"head_dim": 320}, "166.2 KiB of LDS; gfx950 has 160"),
        ("gfx942", "whole_k", {"waves": 8}, "needs waves 4 in this configuration, not 8"),
        ("gfx942", "latent", {}, "has head_dim 512 or 576"),
        ("gfx942", "latent", {"head_dim": 512}, "needs `kv_layout: paged`"),
        ("gfx1201", "latent", {"head_dim": 512, "kv_layout": "paged"}, "by columns on gfx1201"),
        ("gfx950", "latent_wgmma", {"head_dim": 512}, "has no warpgroup multiply"),
        ("gfx942", "baseline", {"tile_order": "xcd"}, "has no tile order `xcd`"),
    ],
)
def test_an_explicit_value_is_refused_and_never_changed(arch, pipeline, axes, reason):
    with pytest.raises(Unworkable, match=reason):
        make(arch, pipeline, **axes)


@pytest.mark.parametrize("pipeline", ["persistent", "whole_k", "direct_k"])
def test_the_tile_order_is_in_the_name_and_the_axes(pipeline):
    xcd, linear = make("gfx950", pipeline), make("gfx950", pipeline, tile_order="linear")
    assert linear.name == xcd.name.replace("_gfx950", "_linear_gfx950")
    assert [ATTENTION.make(each.arch, each.axes) for each in (xcd, linear)] == [xcd, linear]


@pytest.mark.parametrize(("tile_q", "keys_ahead"), [(64, 64), (128, 32)])
@pytest.mark.parametrize("head_dim", [96, 160])
def test_whole_k_prefetches_a_whole_or_half_tile_and_pads_nothing(tile_q, keys_ahead, head_dim):
    instance = make("gfx950", "whole_k", head_dim=head_dim, tile={"q": tile_q})
    assert (instance.tile_kv, instance.slices_ahead * instance.slice_keys) == (64, keys_ahead)
    assert instance.padded_head_dim == instance.padded_head_dim_v == head_dim
