"""The format of a table, and how a matrix takes it in."""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from hipkiln import InputError
from hipkiln.matrix import make_instance, select
from hipkiln.matrix.tables import read_table, table_text
from hipkiln.ops import OPS
from support.commands import invoke
from tune.helpers import finding

MATRIX = """\
version: 1
arches: [gfx942, gfx950]
tables: ["my tables/a.jsonl"]
sets:
  default: [{op: attention, dtype: bf16, head_dim: 128}]
  quick: [{op: attention, dtype: fp16, head_dim: 64}]
"""
WINNER = make_instance("attention", "gfx942", dtype="bf16", head_dim=128, tile={"q": 32, "kv": 32})
FLAGS = "attention --heads=32 --seqlen-q=4096"
ROW = finding(FLAGS, WINNER)


@pytest.fixture
def matrix(tmp_path):
    (tmp_path / "my tables").mkdir()
    (tmp_path / "m.yaml").write_text(MATRIX)

    def with_table(*findings, text=None):
        content = table_text(findings) if text is None else text
        (tmp_path / "my tables/a.jsonl").write_bytes(content.encode())
        return tmp_path / "m.yaml"

    return with_table


def names(*arguments, **keywords):
    return [instance.name for instance in select(*arguments, **keywords).instances]


def test_a_table_is_sorted_and_reads_back_as_people_save_it(tmp_path):
    rows = [finding("gemm", None), ROW, finding(FLAGS, WINNER, product="é|\n")]
    text = table_text(rows)
    assert text == table_text(rows[::-1]) and text.startswith('{"format_version": 1}\n')
    (tmp_path / "t").write_bytes(text.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert table_text(read_table(tmp_path / "t").values()) == text


def test_whole_numbers_with_a_point_are_read(tmp_path):
    text = table_text([ROW])
    pointed = re.sub(r"(: \d+)([,}])", r"\1.0\2", text)
    (tmp_path / "t").write_text(pointed)
    assert pointed != text and table_text(read_table(tmp_path / "t").values()) == text


@pytest.mark.parametrize("time", [float("nan"), float("inf"), -1])
def test_an_impossible_time_is_refused(matrix, time):
    with pytest.raises(InputError, match=r"a\.jsonl:2: median_us must be a time"):
        select(matrix(replace(ROW, median_us=time)))


def test_winners_join_the_default_set_of_their_arch(matrix):
    path = matrix(ROW)
    assert select(path).origins[WINNER.name].endswith("a.jsonl:2")
    assert WINNER.name not in names(path, ["quick"])
    assert WINNER.name not in names(path, arches=["gfx950"])
    assert WINNER.name not in names(path, filters=["*q128*"])


def test_the_last_table_counts(matrix):
    path = matrix(ROW)
    path.write_text(MATRIX.replace('.jsonl"', '.jsonl", b.jsonl'))
    path.with_name("b.jsonl").write_text(table_text([finding(f"{FLAGS} --batch=1", None)]))
    assert [each.instance for each in select(path).tuning.findings] == [None]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"axes": ROW.axes | {"tile": {"q": 512, "kv": 512}}}, "ignoring the row"),
        ({"axes": ROW.axes | {"pipeline": '"; exit(1); "'}}, "pipeline cannot be"),
        ({"axes": ROW.axes | {"waves": [1]}}, "waves cannot be"),
        ({"axes": ROW.axes | {"retired": 1}}, "has no axis 'retired'"),
        ({"axes": {}}, "needs dtype"),
        ({"instance": "old_name"}, f"its axes now describe another instance, {WINNER.name}"),
        ({"arch": "gfx9000"}, "no arch 'gfx9000'"),
        ({"flags": "attention --retired"}, "no option '--retired'"),
    ],
)
def test_a_stale_row_is_ignored_with_a_warning(matrix, change, reason):
    result = invoke("list", matrix(replace(ROW, **change)))
    assert WINNER.name not in result.stdout
    assert "a.jsonl:2: ignoring" in result.stderr and reason in result.stderr


def test_an_instance_that_was_wrong_once_wins_nothing(matrix):
    selection = select(matrix(ROW, finding("attention", WINNER, median_us=None)))
    assert not selection.tuning.findings and "wrong result" in selection.warnings[0]


def row(**change):
    return '{"format_version": 1}\n' + json.dumps(asdict(ROW) | change)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 2}', ":1: this table has format 2"),
        ("[]", ":1: a tuning table must start with"),
        (row()[:-9], ":2: "),
        (row(splits=0), ":2: splits must be from 1 to 1024"),
        (row(splits="1); x("), ":2: splits cannot be"),
        (row(extra=1), ":2: unknown key 'extra'"),
        (row().replace('"splits": 1, ', ""), ":2: this row lacks splits"),
        ("# Tuned on Monday", ":1: each line must be one JSON object"),
        (f"{row()}\n// Mine", ":3: .* holds no comments"),
        ('{"format_version": "1"}', ":1: .* no quotes around the number"),
        ('{"format_version": 0}', ":1: a tuning table must start with"),
        ("[" * 100_000, ":1: "),
        (" " * (17 << 20), "over the limit"),
    ],
    ids=lambda each: each[:20],
)
def test_a_damaged_table_is_refused_by_line(matrix, text, message):
    with pytest.raises(InputError, match=message):
        select(matrix(text=text))


def test_a_table_that_would_fill_the_memory_is_refused(matrix):
    rows = [replace(ROW, flags=f"attention --seqlen-q={n}x1048576") for n in range(1000)]
    with pytest.raises(InputError, match=r"a\.jsonl:18: .* limit of 16,777,216 sequences"):
        select(matrix(*rows))


def test_a_missing_table_is_refused(matrix):
    path = matrix()
    Path(path.parent, "my tables/a.jsonl").unlink()
    with pytest.raises(InputError, match=r"cannot read .*a\.jsonl"):
        select(path)


def test_explain_and_generate_see_the_table(matrix, tmp_path):
    path = str(matrix(ROW))
    arguments = ["explain", "--matrix", path, "--arch", "gfx942", "--compute-units=304"]
    printed = invoke(*arguments, *FLAGS.split()).stdout
    assert f"chosen: {WINNER.name}\n  a tuning table decided: " in printed
    invoke("generate", path, "-o", tmp_path / "g")
    assert FLAGS in (tmp_path / "g/dispatch/attention/lookup.c").read_text()


def test_the_shipped_tables_have_no_stale_row_and_could_hold_any_shipped_instance():
    selection = select(None, ["default", "tuning"], ["gfx942", "sm_90"])
    assert selection.shipped and not selection.warnings
    for each in (each for each in selection.instances if OPS[each.op].tuner):
        own = finding(OPS[each.op].problem.command, each)
        assert replace(own, arch=each.arch.name).resolve() == each
