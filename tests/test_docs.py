"""The manual's examples, run as they are printed, and its links."""

import re
import shlex

import pytest

from pytest_rcti import load

from .helpers import ROOT, read_code_blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_tutorial_produces_a_ranked_table_and_a_working_gate(suite):
    pytest.importorskip("sklearn")
    suite.use_real_meter()
    model_source, test_source = read_code_blocks("docs/tutorial.md", "python")[:2]
    suite.pytester.makepyfile(model=model_source, test_defences=test_source)
    commands = [
        line for block in read_code_blocks("docs/tutorial.md", "sh") for line in block.splitlines()
    ]
    report_args, save_args, compare_args = [
        shlex.split(command)[1:] for command in commands if command.startswith("pytest ")
    ]
    # Real energy is noisy, so the carbon tolerance lets only the score gate fail.
    quick_args = "--benchmark-max-time=0.05", "--rcti-budget=0.5", "--rcti-carbon-tolerance=10000%"

    def run_pytest(arguments):
        return suite.pytester.runpytest_subprocess(*arguments, *quick_args)

    result = run_pytest(report_args)
    result.stdout.fnmatch_lines(["defence *cost*training*per item*accuracy*", "none * baseline"])
    assert (result.ret, run_pytest(save_args).ret, run_pytest(compare_args).ret) == (0, 0, 0)
    assert {row["defence"] for row in load("rcti.json").rows()} == {"augment", "ensemble"}
    suite.pytester.makepyfile(model=model_source.replace("noise=0.4, ", "noise=0.05, "))
    regressed_result = run_pytest(compare_args)
    assert regressed_result.ret == 1
    regressed_result.stdout.fnmatch_lines(["*noise-0.4 regressed to*"])


def test_codecarbon_csv_example_supplies_the_training_energy(suite):
    (suite.path / "emissions.csv").write_text(
        "timestamp,project_name,duration,emissions,energy_consumed\n"
        "2026-01-05T10:00:00,standard,60,0.1,0.25\n"
        "2026-01-05T11:00:00,pgd,180,0.3,0.5\n"
        "2026-01-05T14:00:00,pgd,180,0.3,0.75\n"
    )
    example = next(
        block
        for block in read_code_blocks("docs/lifetime.md", "python")
        if "emissions.csv" in block
    )
    suite.write(f"""
def score(name): return 0.5
{example}""")
    result = suite.run()
    assert result.measured["test_trained[pgd]"]["training_joules"] == 0.75 * 3.6e6
    assert result.rows[0]["carbon_change"] == 2


def test_certifier_example_returns_one_result_per_image():
    torch = pytest.importorskip("torch")
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 10))
    namespace = {"net": net, "images": torch.rand(4, 3, 8, 8)}
    exec(read_code_blocks("docs/certify.md", "python")[0], namespace)
    assert namespace["result"].draws.shape == (4,)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_exist(page):
    links = re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
