"""Resolve a marked test's baseline and its other repeats."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from ..errors import InputError
from ..formatting import format_name_list
from .parameters import make_hashable_key

MAX_LISTED_NAMES = 10


@dataclass(frozen=True)
class BenchmarkItem:
    """A collected test that uses the `rcti` or `benchmark` fixture."""

    nodeid: str
    function_name: str
    scopes: tuple[str, ...]  # Node ids of its classes, innermost first, then of its module.
    params: Mapping[str, object]


# (test's node id, path relative to its directory) -> (module's node id, newly collected items)
type FileCollector = Callable[[str, str], tuple[str, Iterable[BenchmarkItem]]]


class BaselineResolver:
    """Look up baselines and repeats by function name and parameter values.

    Args:
        items: The benchmarks collected so far.
        collect_file: Collects the file in a `baseline="path::name"` argument.
    """

    def __init__(self, items: Iterable[BenchmarkItem], collect_file: FileCollector) -> None:
        self.items: dict[str, BenchmarkItem] = {}
        self._collect_file = collect_file
        # scope -> function name -> parametrized items
        self._functions: dict[str, dict[str, list[BenchmarkItem]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._indexes: dict[Hashable, dict[Hashable, list[BenchmarkItem]]] = {}
        self._add_items(items)

    def find_baseline(
        self, item: BenchmarkItem, baseline_name: str, pinned_params: Mapping[str, object]
    ) -> BenchmarkItem:
        """Return the item of `baseline_name` whose parameters match those of `item`.

        Args:
            item: The robust test.
            baseline_name: The marker's `baseline`, optionally prefixed with `path::`.
            pinned_params: The marker's `params`, which override the parameters of `item`.

        Raises:
            InputError: If no item matches, or several do.
        """
        candidates = self._find_function_items(item, baseline_name)
        function_name, parameters = candidates[0].function_name, candidates[0].params
        if unknown := [name for name in pinned_params if name not in parameters]:
            raise InputError(
                f"{function_name} has no parameter {unknown[0]!r}. "
                f"Its parameters: {_format_names(list(parameters))}"
            )
        expected_params = {**item.params, **pinned_params}
        shared_names = tuple(name for name in parameters if name in expected_params)
        matches = self._filter_by_params(candidates, shared_names, expected_params)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"baseline={baseline_name!r} matches {len(matches)} tests, expected 1. "
                "Set its other parameters with params={...}. "
                f"Candidates: {_format_names([match.nodeid for match in matches])}"
            )
        raise InputError(
            f"no parametrization of {function_name} has the same {', '.join(shared_names)}. "
            "Add one, or select another with params={...}. "
            f"Candidates: {_format_names([candidate.nodeid for candidate in candidates])}"
        )

    def find_repeats(self, item: BenchmarkItem, parameter: str) -> list[BenchmarkItem]:
        """Return the items that differ from `item` only in `parameter`, in definition order.

        Raises:
            InputError: If `item` has no such parameter.
        """
        if parameter not in item.params:
            raise InputError(
                f"repeat_over={parameter!r} is not a parameter of this test. "
                f"Its parameters: {_format_names(list(item.params))}"
            )
        other_names = tuple(name for name in item.params if name != parameter)
        candidates = self._functions[item.scopes[0]][item.function_name]
        return self._filter_by_params(candidates, other_names, item.params)

    def _add_items(self, items: Iterable[BenchmarkItem]) -> None:
        for item in items:
            self.items[item.nodeid] = item
            self._functions[item.scopes[0]][item.function_name].append(item)

    def _find_function_items(self, item: BenchmarkItem, baseline_name: str) -> list[BenchmarkItem]:
        *qualifiers, function_name = baseline_name.split("::")
        scopes, location = item.scopes, "the test's class or module"
        if qualifiers:
            module_nodeid, new_items = self._collect_file(item.nodeid, qualifiers[0])
            self._add_items(new_items)
            location = "::".join([module_nodeid, *qualifiers[1:]])
            scopes = (location,)
        for scope in scopes:
            if function_name in self._functions[scope]:
                return self._functions[scope][function_name]
        names = [
            name
            for scope in scopes
            for name in self._functions[scope]
            if qualifiers or name != item.function_name
        ]
        suggestions = get_close_matches(function_name, names, MAX_LISTED_NAMES, cutoff=0)
        raise InputError(
            f"no baseline {function_name!r} that uses `rcti` or `benchmark` is in {location}. "
            f"Candidates: {_format_names(suggestions)}"
        )

    def _filter_by_params(
        self,
        candidates: Sequence[BenchmarkItem],
        names: tuple[str, ...],
        expected_params: Mapping[str, object],
    ) -> list[BenchmarkItem]:
        index_key = candidates[0].nodeid, names
        if index_key not in self._indexes:
            index = self._indexes[index_key] = defaultdict(list)
            for candidate in candidates:
                index[_make_params_key(candidate.params, names)].append(candidate)
        return self._indexes[index_key].get(_make_params_key(expected_params, names), [])


def _make_params_key(params: Mapping[str, object], names: Sequence[str]) -> Hashable:
    return tuple(make_hashable_key(params.get(name)) for name in names)


def _format_names(names: Sequence[str]) -> str:
    return format_name_list(names, MAX_LISTED_NAMES) or "none"
