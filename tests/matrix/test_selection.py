"""From entries to instances: sets, arches, filters, exclusions and pruning."""

import pytest

from hipkiln.errors import InputError
from hipkiln.matrix import make_instance, select

MATRIX = """\
version: 1
arches: [gfx942, gfx1151]
sets:
  default:
    - {op: toy, dtype: [fp8, fp16]}
    - {op: toy, dtype: fp16, tile: {m: 32}}
  eight:
    - {op: toy, dtype: fp8}
  narrow:
    - {op: toy, dtype: bf16, arches: gfx1151}
"""
FP16_RDNA, FP16_CDNA, FP8_CDNA = (
    "fp16_w8_32x16_gfx1151",
    "fp16_w8_32x16_gfx942",
    "fp8_w8_32x16_gfx942",
)


def test_equal_instances_merge_and_keep_their_first_origin(read):
    selection = read(MATRIX, sets=["eight", "default"])
    assert [i.name for i in selection.instances] == [FP16_RDNA, FP16_CDNA, FP8_CDNA]
    assert selection.origins == dict.fromkeys([FP16_RDNA, FP16_CDNA, FP8_CDNA], "m.yaml:5")


def test_a_pruned_combination_keeps_its_reason(read):
    (pruned,) = read(MATRIX).pruned
    assert (pruned.arch.name, pruned.reason, pruned.line) == ("gfx1151", "has no FP8", 5)
    assert pruned.axes == {"dtype": "fp8", "width": 8, "tile": "auto"}


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        ({"arches": ["GFX942:xnack-"]}, [FP16_CDNA, FP8_CDNA]),
        ({"arches": ["gfx942", "all"]}, [FP16_RDNA, FP16_CDNA, FP8_CDNA]),
        ({"arches": ["CDNA"]}, [FP16_CDNA, FP8_CDNA]),
        ({"arches": ["rdna3"]}, [FP16_RDNA]),
        ({"filters": ["fp8*", "*1151"]}, [FP16_RDNA, FP8_CDNA]),
        ({"sets": ["eight", "narrow"], "arches": ["gfx942"]}, [FP8_CDNA]),
        ({"sets": ["eight", "narrow"], "arches": ["gfx1151"]}, ["bf16_w8_32x16_gfx1151"]),
    ],
)
def test_selectors(names, selectors, expected):
    assert names(MATRIX, **selectors) == expected


@pytest.mark.parametrize(
    ("selectors", "cause"),
    [
        ({"sets": ["eigth"]}, "did you mean eight?"),
        ({"arches": ["gfx950"]}, "add gfx950 to its arches"),
        ({"arches": ["rdna3", "rdna4"]}, "add rdna4 to its arches"),
        ({"arches": ["rnda3"]}, "did you mean rdna3?"),
        ({"filters": ["fp16"]}, "no instance matches --filter 'fp16'"),
        ({"sets": ["eight"], "arches": ["gfx1151"]}, "for gfx1151:\n  gfx1151: has no FP8"),
        ({"sets": ["narrow"], "arches": ["gfx942"]}, "every entry is for other arches"),
    ],
)
def test_selectors_that_leave_nothing(refusal, selectors, cause):
    assert cause in refusal(MATRIX, **selectors)


@pytest.mark.parametrize(
    ("listed", "entry", "expected"),
    [
        ("cdna", "", ["gfx90a", "gfx942", "gfx950"]),
        ("[cdna, gfx942, gfx1100]", "arches: gfx942", ["gfx942"]),
        ("[cdna, gfx1100]", "arches: rdna3", ["gfx1100"]),
        ("[cdna, gfx1100, gfx1250]", "exclude: {arch: cdna}", ["gfx1100", "gfx1250"]),
        ("[gfx1100, gfx1201]", "", ["gfx1100", "gfx1201"]),
    ],
)
def test_a_family_means_its_arches_and_an_arch_only_itself(read, listed, entry, expected):
    text = f"version: 1\narches: {listed}\nsets: {{default: {{op: toy, dtype: fp16, {entry}}}}}"
    assert [each.arch.name for each in read(text).instances] == expected


def test_an_entry_cannot_name_a_family_of_which_the_matrix_has_none(refusal):
    text = MATRIX.replace("gfx942, ", "").replace("arches: gfx1151", "arches: cdna")
    assert "cdna is not among the matrix's arches; add cdna" in refusal(text)


def test_several_sets_without_a_default_need_a_choice(refusal):
    assert "pass --set, one of usual, eight, narrow" in refusal(MATRIX.replace("default", "usual"))


def test_other_arches_are_not_resolved(read, toy):
    read(MATRIX, arches=["gfx942"])
    assert set(toy) == {"gfx942"}


def test_an_entry_that_yields_nothing_gives_its_reasons(refusal):
    text = MATRIX.replace("dtype: fp16, tile: {m: 32}", "dtype: fp8, exclude: {arch: gfx942}")
    assert refusal(text, arches=["gfx942"]).splitlines() == [
        "m.yaml:6: this entry yields no instance:",
        "  gfx942: excluded on line 6",
        "  gfx1151: has no FP8",
    ]


@pytest.mark.parametrize(
    ("exclude", "gone"),
    [
        ("{dtype: half, arch: gfx950}", ["fp16_w8_32x16_gfx950", "fp16_w8_64x16_gfx950"]),
        ("{dtype: bf16, arch: gfx942, tile: auto}", ["bf16_w8_32x16_gfx942"]),
        ("{dtype: bf16, arch: gfx942, tile: {m: 32}}", ["bf16_w8_32x16_gfx942"]),
        ("{dtype: bf16, arch: gfx942, tile: {m: 64, n: 16}}", ["bf16_w8_64x16_gfx942"]),
        (
            "{dtype: fp16, arch: [gfx942, gfx950], tile: auto, width: 8}",
            ["fp16_w8_32x16_gfx942", "fp16_w8_32x16_gfx950"],
        ),
        ("{tile: {m: 64, n: 64}}", []),
    ],
)
def test_exclude_matches_values_as_written_or_as_resolved(names, exclude, gone):
    text = """
        version: 1
        arches: [gfx942, gfx950]
        sets:
          s: {op: toy, dtype: [fp16, bf16], tile: [auto, {m: 64}], exclude: [EXCLUDE]}
    """
    everything = set(names(text.replace("EXCLUDE", "")))
    assert sorted(everything - set(names(text.replace("EXCLUDE", exclude)))) == gone


def test_the_local_matrix_comes_before_the_shipped_one(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert select(None, ["quickstart"], ["gfx942"]).shipped
    (tmp_path / "instances.yaml").write_text(MATRIX)
    selection = select(None)
    assert not selection.shipped
    assert selection.origins[FP8_CDNA] == "instances.yaml:5"


def test_make_instance_fills_in_defaults(toy):
    assert make_instance("toy", "gfx942", dtype="fp8").name == FP8_CDNA
    with pytest.raises(InputError, match="toy needs dtype"):
        make_instance("toy", "gfx942")
    with pytest.raises(InputError, match="did you mean width"):
        make_instance("toy", "gfx942", dtype="fp8", widht=8)
