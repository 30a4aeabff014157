"""The plugin's flags and ini keys."""

import pytest

# name: (metavar, help)
OPTIONS = {
    "json": ("PATH", "write this run as JSON"),
    "markdown": ("PATH", "write this run as Markdown"),
    "html": ("PATH", "write this run as one HTML page (needs the html extra)"),
    "csv": ("PATH", "write this run as CSV, one line for each score of each pair"),
    "save": ("PATH", "merge this run into a reference, if it passes"),
    "compare": ("PATH", "fail the tests that regressed against a reference"),
    "fail-above": ("X", "fail a pair whose RCTI is above X, unless its marker sets fail_above"),
    "carbon-tolerance": ("FRACTION", "the increase over the reference that passes (default 10%)"),
    "robustness-tolerance": ("DROP", "the decrease in a score that passes: 2% (default) or 0.02"),
    "drift": (
        "FRACTION",
        "the change in machine efficiency allowed between sequential measurements "
        "(default 50% for an estimate, 5% for hardware counters, 0 for a custom meter)",
    ),
    "volume": ("ITEMS", "the number of items that a model serves over its lifetime (default 1e6)"),
    "floor": ("FRACTION", "the minimum baseline score that a gain is divided by (default 0.1)"),
    "budget": (
        "SECONDS",
        "the time for interleaving a pair (default 3); five times that near a gate's limit",
    ),
    "meter": (
        "NAME",
        "auto, cpu-time, rapl, codecarbon, or nvml or zeus with optional +cpu-time or +rapl",
    ),
    "country": (
        "CODE",
        "the grid, such as FR, France, US-CA or europe-west1 (default: world average)",
    ),
    "intensity": ("G_PER_KWH", "the grid's carbon intensity, which overrides --rcti-country"),
    "pue": (
        "FACTOR",
        "the data centre's power usage effectiveness, which multiplies grams (default 1)",
    ),
    "embodied": ("G_PER_HOUR", "the hardware's embodied carbon per hour of measured work"),
}
REQUIRE_HELP = 'recommend only a defence that meets this, such as "accuracy>=0.97" (repeatable)'


def add_options(parser: pytest.Parser) -> None:
    """Register every flag, and an ini key for each flag that takes a value."""
    group = parser.getgroup("rcti", "carbon cost of robustness (any of these options enables it)")
    group.addoption("--rcti-report", action="store_true", help="measure, and print the table")
    for name, (metavar, text) in OPTIONS.items():
        group.addoption(f"--rcti-{name}", metavar=metavar, help=text.replace("%", "%%"))
        # A native TOML table gives numbers their own type.
        is_text = metavar in ("PATH", "NAME", "CODE")
        parser.addini(get_option_key(name), text, type=str if is_text else str | float, default="")
    group.addoption("--rcti-require", action="append", metavar="CONSTRAINT", help=REQUIRE_HELP)
    parser.addini("rcti_require", REQUIRE_HELP, type="linelist")


def get_option_key(name: str) -> str:
    """Return an option's ini key, which is also its attribute in `config.option`."""
    return f"rcti_{name.replace('-', '_')}"


def is_enabled(namespace: object) -> bool:
    """Return True if the parsed command line in `namespace` has any rcti flag."""
    flags = (getattr(namespace, get_option_key(name), None) for name in (*OPTIONS, "require"))
    return getattr(namespace, "rcti_report", False) or any(flag is not None for flag in flags)
