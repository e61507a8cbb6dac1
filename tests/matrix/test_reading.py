"""Reading a matrix: the forms that it may take, its mistakes and its limits."""

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hipkiln.errors import InputError
from hipkiln.matrix import document, select

CLEAN = """\
version: 1
arches: [gfx942]
sets:
  mine:
    - op: toy
      dtype: [fp16, bf16]
      width: 64
      tile: {m: 128, n: 64}
"""
NAMES = ["bf16_w64_128x64_gfx942", "fp16_w64_128x64_gfx942"]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        f"# Été\n---\n{CLEAN}---\n",
        CLEAN.replace("64", '"64"').replace("version: 1", "version: '1'"),
        CLEAN.replace("64", "064"),
        CLEAN.replace("version: 1", "version: 1.0"),
        CLEAN.replace("bf16", "BF16").replace("toy", "Toy"),
        CLEAN.replace("bf16", "bfloat16, bf16"),
        CLEAN.replace("gfx942", "GFX942"),
        CLEAN.replace("gfx942", "gfx942:sramecc+:xnack-, gfx942"),
        CLEAN.replace("[gfx942]", "gfx942"),
        CLEAN.replace("- op", "  op"),
        CLEAN + "      exclude: []\n",
    ],
)
def test_files_as_people_save_them(names, saved):
    assert names(saved) == NAMES


def test_own_keys_beat_merged_ones_and_the_first_merge_wins(names):
    text = """
        x-narrow: &narrow {op: toy, dtype: fp8, width: 16}
        x-wide: &wide {<<: *narrow, width: 64, tile: {m: 1}}
        version: 1
        arches: gfx942
        sets:
          first: &first
            - {dtype: fp16, <<: [*narrow, *wide]}
          default: [*first, *wide]
    """
    assert names(text) == ["fp16_w16_1x16_gfx942", "fp8_w64_1x16_gfx942"]


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("width", "widht", 7, "unknown key 'widht' in an entry of toy; did you mean width?"),
        ("dtype", "dtpye", 6, "did you mean dtype?"),
        ("arches", "archs", 2, "did you mean arches?"),
        ("width: 64", "arch: gfx942", 7, "did you mean arches?"),
        ("width: 64", "dtype: fp8", 7, "duplicate key 'dtype'; it is also on line 6"),
        ("bf16", "bfloat", 6, "not 'bfloat'; did you mean bfloat16?"),
        ("[fp16, bf16]", "fp16, bf16", 6, "write a list as [fp16, bf16]"),
        ("[fp16, bf16]", "[]", 6, "dtype is an empty list"),
        ("dtype: [fp16, bf16]", "", 5, "needs dtype: fp16, bf16 or fp8"),
        ("width: 64", "width: 63", 7, "a multiple of 8 from 8 to 8000, not '63'"),
        ("width: 64", "width: 64.5", 7, "not '64.5'"),
        ("width: 64", "width: true", 7, "not 'true'"),
        ("width: 64", "width:", 7, "not nothing"),
        ("width: 64", "width: [[64]]", 7, "not a list"),
        ("width: 64", "width: !include other.yaml", 7, "YAML tag '!include'"),
        ("width: 64", "width: *wide", 7, "*wide has no &wide"),
        ("width: 64", "<<: 3", 7, "must be a mapping"),
        ("width: 64", "[a]: 3", 7, "a key must be a word"),
        ("width: 64", "arches: gfx950", 7, "add gfx950"),
        ("width: 64", "exclude: [{widht: 8}]", 7, "in exclude; did you mean width?"),
        ("width: 64", "exclude: [{dtype: fp32}]", 7, "not 'fp32'"),
        ("width: 64", "exclude: [{}]", 7, "would exclude everything"),
        ("{m: 128, n: 64}", "128", 8, "auto or a mapping with some of m, n"),
        ("m: 128", "m:128", 8, "put a space after the colon"),
        ("m: 128", "m: 0", 8, "tile's m must be a number from 1 to 1000"),
        ("op: toy", "op: toys", 5, "did you mean toy?"),
        ("op: toy", "", 6, "needs op"),
        ("gfx942", "MI300X", 2, "its arch is gfx942"),
        ("gfx942", "gfx924", 2, "did you mean gfx942?"),
        ("version: 1", "version: one", 1, "version must be 1"),
        ("version: 1\n", "", 1, "needs version"),
        ("      width", "\twidth", 7, "a tab"),
        ("bf16]", "bf16", 7, "from line 6), in 'width: 64'"),
        ("version", "```yaml\nversion", 1, "in '```yaml'"),
        ("arches: ", "arches:\xa0", 2, "a no-break space"),
        ("      tile", "\xa0\xa0tile", 8, r"unknown key '\xa0\xa0tile'"),
        ("n: 64}\n", "n: 64}\n---\nversion: 1\n", 10, "a second YAML document"),
    ],
)
def test_a_mistake_has_a_line_and_a_cause(refusal, old, new, line, cause):
    message = refusal(CLEAN.replace(old, new))
    found = [m for m in message.splitlines() if m.startswith(f"m.yaml:{line}: ")]
    assert len(found) == 1, message
    assert cause in found[0]


def test_all_mistakes_come_at_once_in_line_order(refusal):
    text = CLEAN.replace("gfx942", "gfx9").replace("fp16", "fp").replace("tile", "tiles")
    heading, *lines = refusal(text.replace("width: 64", "width: wide")).splitlines()
    assert heading == "4 mistakes"
    assert [line.split(":")[1] for line in lines] == ["2", "6", "7", "8"]


def test_a_misspelt_key_is_not_also_missing(refusal):
    assert len(refusal(CLEAN.replace("dtype", "dtpye")).splitlines()) == 1


def test_every_tab_is_reported(refusal):
    assert refusal(CLEAN.replace("      ", "\t")).count("a tab") == 3


def test_a_later_version_is_the_only_mistake(refusal):
    assert refusal("version: 2\nkernels: []\n") == (
        "m.yaml:1: this matrix has version 2, and this hipkiln reads up to 1; upgrade hipkiln"
    )


@pytest.mark.parametrize("text", ["", "\n\n", "# Nothing yet.\n", "---\n"])
def test_an_empty_file(refusal, text):
    assert refusal(text).startswith("m.yaml:1: the file is empty")


def test_another_encoding_is_refused_at_its_line(refusal):
    message = refusal((CLEAN + "# Été\n").encode("cp1252"))
    assert message.startswith("m.yaml:9: ")
    assert "UTF-8" in message


@pytest.mark.parametrize("name", ["absent.yaml", "."])
def test_an_unreadable_file(tmp_path, name):
    with pytest.raises(InputError, match="cannot read"):
        select(tmp_path / name)


def _doubling(first, step):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{i + 1}: &a{i + 1} {step.replace('@', f'*a{i}')}\n" for i in range(60)
    )


OVER_LIMITS = {
    "bytes": (CLEAN + "#" * document.MAX_FILE_BYTES, "1,048,576 bytes"),
    "aliases": (_doubling("[x]", "[@, @]"), "100,000 values"),
    "merges": (_doubling("{x: 1}", "{<<: [@, @, @]}"), "100,000 values"),
    "cycle": ("sets: &a {<<: *a}", "inside its own anchor"),
    "nesting": ("[" * 33 + "]" * 33, "32 levels"),
    "nesting past the C stack": ("[" * 500_000, "nesting"),
    "nesting by aliases": (_doubling("[x]", "[@]"), "32 levels"),
    "digits": (CLEAN.replace("128", "9" * 5000), "1000 characters"),
    "mistakes": (CLEAN + "".join(f"k{i}: 1\n" for i in range(5000)), "stopped here"),
}


@pytest.mark.parametrize("limit", OVER_LIMITS)
def test_limits(refusal, limit):
    text, cause = OVER_LIMITS[limit]
    assert cause in refusal(text)


def test_combinations_are_counted_before_any_is_resolved(refusal, toy):
    tiles = ", ".join(f"{{m: {m}}}" for m in range(1, 52))
    text = CLEAN.replace("width: 64", f"width: {list(range(8, 8001, 8))}")
    message = refusal(text.replace("{m: 128, n: 64}", f"[{tiles}]"))
    assert message.startswith("m.yaml:5: the matrix has 102,000 combinations")
    assert toy == []


_WORDS = st.sampled_from(
    ["op", "toy", "dtype", "fp8", "width", "tile", "m", "exclude", "arch", "arches", "gfx942", ""]
)
_VALUES = st.recursive(
    _WORDS | st.integers(-1, 16) | st.none() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(_WORDS, _VALUES, max_size=2))
def test_any_entry_is_read_or_refused_with_a_line(read, fields):
    entry = {"op": "toy", "dtype": "fp16"} | fields
    try:
        selection = read(yaml.dump({"version": 1, "arches": "gfx942", "sets": {"s": [entry]}}))
    except InputError as error:
        assert "m.yaml:" in str(error)
    else:
        assert selection.instances
