"""The options of `pytest-rcti show` and `load()`, which ask a saved run another question."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .comparison.candidates import group_candidates, list_score_names
from .comparison.recomputation import Overrides, recompute_run
from .comparison.requirements import parse_requirement, resolve_requirements
from .meters.grid import parse_grid
from .models import Run
from .parsing import parse_floor, parse_grams, parse_pue, parse_volume

OPTION_NAMES = ("volume", "country", "intensity", "floor", "pue", "embodied")


def apply_options(
    run: Run, raw_options: Mapping[str, str], requirements: Sequence[str], prefix: str
) -> Run:
    """Return `run` as a live run with these options would have reported it.

    Args:
        run: A saved run.
        raw_options: The text of each option of OPTION_NAMES that is set.
        requirements: The constraints, which replace the run's own if there are any.
        prefix: The start of each option's name, for error messages.

    Raises:
        InputError: An option is invalid.
    """
    parsers = {
        "volume": parse_volume,
        "floor": parse_floor,
        "pue": parse_pue,
        "embodied": parse_grams,
    }
    values = {
        name: parse(prefix + name, raw_options[name])
        for name, parse in parsers.items()
        if name in raw_options
    }
    environment: dict[str, object] = {"pue": values["pue"]} if "pue" in values else {}
    if raw_options.keys() & {"country", "intensity"}:
        grid = parse_grid(raw_options.get("country"), raw_options.get("intensity"), prefix)
        environment |= {
            "grid": grid.name,
            "grams_per_kwh": grid.grams_per_kwh,
            "grid_kind": grid.kind,
            "grid_code": grid.code,
        }
    overrides = Overrides(values.get("volume"), values.get("floor"), environment or None)
    run = recompute_run(run, overrides)
    if "embodied" in values:
        run = replace(run, embodied_grams_per_hour=values["embodied"])
    if not requirements:
        return run
    option, groups = f"{prefix}require", group_candidates(run)
    names = list_score_names(groups)
    parsed = [parse_requirement(option, text, names) for text in requirements]
    return replace(run, requirements=resolve_requirements(option, parsed, groups))
