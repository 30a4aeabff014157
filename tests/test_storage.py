import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_rcti.errors import InputError
from pytest_rcti.storage import reference, schema
from pytest_rcti.storage.merging import merge_runs

from .helpers import build_paired_run

RUN = build_paired_run(
    ("é", (10, {"a": [1, 0, 1], "b": 0}), ([19, 20, 21], {"a": [1, 1, 1], "b": 0.5}))
)
TEXT = schema.serialize_run(RUN)


def contains_subset(actual, expected):
    if isinstance(expected, dict):
        return all(
            key in actual and contains_subset(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(contains_subset, actual, expected))
    return actual == expected


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_version_loads_without_data_loss(version):
    path = Path(__file__).parent / "data" / f"version-{version}.json"
    saved = json.loads(path.read_bytes())
    assert saved.pop("version") == version
    assert contains_subset(json.loads(schema.serialize_run(schema.load_run(path))), saved)


def test_version_1_keeps_its_saved_classes():
    run = schema.load_run(Path(__file__).parent / "data" / "version-1.json")
    assert [(row.score, row.rcti, row.eco_class) for row in run.comparisons] == [
        ("pgd-0.1", pytest.approx(2), "eco-costly"),
        ("pgd-0.3", None, None),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reformatted_file_parses_to_the_same_run(encoding):
    edited = json.dumps(json.loads(TEXT), indent="\t", sort_keys=True, ensure_ascii=False)
    assert schema.parse_run(edited.replace("\n", "\r\n").encode(encoding)) == RUN


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "damaged"),
        (TEXT[:200], "damaged"),
        ("<<<<<<< HEAD\n" + TEXT, "damaged"),
        ("[" * 100_000, "damaged"),
        ('{"benchmarks": [], "version": "5.3.1"}', "another kind"),
        (TEXT.replace('"version": 2', '"version": 3'), "newer format"),
        (TEXT.replace('"joules": 20.0', '"joules": NaN'), r"measurements\.1\.joules"),
        (TEXT.replace('"baseline_joules": 10.0', '"baseline_joules": 0'), "incomplete"),
        (TEXT.replace('"score": "b"', '"score": "a"'), "twice"),
    ],
    ids=range(9),
)
def test_invalid_reference_is_reported_and_preserved(tmp_path, text, cause):
    path = tmp_path / "bad.json"
    path.write_text(text)
    with pytest.raises(InputError, match=rf"bad\.json.*{cause}"):
        reference.save_reference(RUN, path)
    assert path.read_text() == text
    assert list(tmp_path.iterdir()) == [path]


def test_oversized_file_is_rejected(tmp_path):
    path = tmp_path / "huge.json"
    path.touch()
    os.truncate(path, schema.MAX_BYTES + 1)
    with pytest.raises(InputError, match="512 MiB"):
        schema.load_run(path)


def test_concurrent_saves_keep_every_result(tmp_path):
    path = tmp_path / "reference.json"
    runs = [build_paired_run((f"test{i}", (10, 1), (20, 2))) for i in range(12)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda run: reference.save_reference(run, path), runs))
    assert schema.load_run(path) == replace(merge_runs(runs), kind="reference")
    assert len(schema.load_run(path).comparisons) == 12
    assert list(tmp_path.iterdir()) == [path]


def test_failed_save_preserves_the_previous_file(tmp_path, monkeypatch):
    path = tmp_path / "reference.json"
    path.write_text(TEXT)

    def raise_disk_full(descriptor):
        raise OSError("disk full")

    monkeypatch.setattr("pytest_rcti.storage.files.os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="disk full"):
        reference.save_reference(build_paired_run(("other", (10, 1), (20, 2))), path)
    assert path.read_text() == TEXT
    assert list(tmp_path.iterdir()) == [path]


def test_failures_list_ends_with_the_accept_command():
    measurement = replace(RUN.measurements[0], failures=("too slow",), accept_command="pytest -q")
    run = replace(RUN, measurements=(measurement, *RUN.measurements[1:]))
    text = schema.serialize_run(run)
    failures = json.loads(text)["measurements"][0]["failures"]
    assert failures == ["too slow", "to accept this, run: pytest -q"]
    assert schema.parse_run(text) == run


def test_migration_derives_fields_from_the_text_of_an_older_file():
    content = json.loads((Path(__file__).parent / "data" / "version-2.json").read_bytes())
    content |= {"kind": "run", "failures": ["deleted", "to accept this, run: pytest"]}
    content["measurements"][0]["reason"] = "the test was skipped"
    content["measurements"][0]["setup"] |= {
        "meter": "nvml+cpu-time",
        "method": "GPU energy counters; CPU seconds at 5 W a thread",
        "gpus": ["H100"],
        "grid": "France (FRA)",
    }
    run = schema.parse_run(json.dumps(content))
    assert (run.failures, run.accept_command) == (("deleted",), "pytest")
    builtin, custom = run.measurements[:2]
    assert (builtin.skipped, custom.skipped) == (True, False)
    assert (builtin.setup.uses_cpu_time, custom.setup.uses_cpu_time) == (True, False)
    assert (builtin.setup.custom_meter, custom.setup.custom_meter) == (False, True)
    assert (builtin.setup.grid_code, custom.setup.grid_code) == ("FRA", None)
    assert builtin.setup.gpu_method == "GPU energy counters"
    assert contains_subset(json.loads(schema.serialize_run(run)), content)
