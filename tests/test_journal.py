from pytest_rcti.models import Run
from pytest_rcti.storage import files, journal, schema

from .helpers import build_paired_run


def test_journal_stays_valid_and_is_rarely_rewritten(tmp_path, monkeypatch):
    rewrites = []
    monkeypatch.setattr(
        journal, "open_atomic", lambda path: rewrites.append(1) or files.open_atomic(path)
    )
    path = tmp_path / "run.json"
    run = build_paired_run(*((f"é{i}", (10, 0.5), (20 + i, 0.75)) for i in range(300)))
    writer = journal.Journal(path, Run())
    for count, (nodeid, result) in enumerate(run.get_results().items(), start=1):
        writer.add(nodeid, result)
        if count < 40:
            assert len(schema.load_run(path).measurements) == count
    assert len(rewrites) < 12
    writer.add(nodeid, result)  # As a rerun does.
    saved = schema.load_run(path)
    assert (saved.get_results(), saved.complete) == (run.get_results(), False)
