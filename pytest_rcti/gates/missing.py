"""Tests that the reference holds and that a run did not measure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import StrEnum, auto

from ..formatting import format_name_list

_MAX_LISTED_TESTS = 20


class MissingReason(StrEnum):
    """Why a test of the reference has no measurement."""

    DELETED = auto()
    UNMEASURED = auto()  # it lost its rcti marker or fixture
    MODULE_SKIPPED = auto()
    HIDDEN = auto()  # by a conftest or a setting
    NOT_IN_RUN = auto()  # a saved run does not record the cause


# Saving drops these tests from the reference. For the other reasons, the test still exists.
REMOVED_REASONS = frozenset({MissingReason.DELETED, MissingReason.UNMEASURED})
DESELECT_HINT = "deselect explicitly with a path, -k, -m or --deselect"

_DESCRIPTIONS = {
    MissingReason.DELETED: "deleted or renamed",
    MissingReason.UNMEASURED: "no longer measured, because the rcti marker or fixture was removed",
    MissingReason.MODULE_SKIPPED: f"skipped with their whole module. Run them, or {DESELECT_HINT}",
    MissingReason.HIDDEN: (
        f"hidden from collection by a conftest or a setting. Run them, or {DESELECT_HINT}"
    ),
    MissingReason.NOT_IN_RUN: (
        "not in this run. Merge all of its shards, pass --partial if the run is meant to lack "
        "them, or save the reference again if they were deleted"
    ),
}


def check_missing_tests(missing_tests: Mapping[str, MissingReason]) -> Iterator[str]:
    """Yield one failure message for each reason in `missing_tests`, which is keyed by node id."""
    nodeids_by_reason = defaultdict(list)
    for nodeid, reason in sorted(missing_tests.items()):
        nodeids_by_reason[reason].append(nodeid)
    for reason, nodeids in nodeids_by_reason.items():
        names = format_name_list(nodeids, _MAX_LISTED_TESTS)
        yield f"in the reference, but {_DESCRIPTIONS[reason]}: {names}"


def belongs_to_node(nodeid: str, parent_id: str) -> bool:
    """Return True if `nodeid` is `parent_id` or one of its descendants."""
    prefixes = f"{parent_id}::", f"{parent_id}[", f"{parent_id}/"
    return parent_id in ("", ".", nodeid) or nodeid.startswith(prefixes)
