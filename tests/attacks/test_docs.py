"""The manual's timm example, run as it is printed on a small net."""

from importlib.util import find_spec

import pytest

from ..helpers import read_code_blocks

DATA_MODULE = """
import timm, torch
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import Normalize

torch.set_num_threads(1)
torch.manual_seed(0)
net = timm.create_model("test_vit", img_size=8, patch_size=8, embed_dim=8, depth=1, num_classes=2)
images = torch.tensor([0.1, 0.9]).repeat(2).view(4, 1, 1, 1).repeat(1, 3, 8, 8)
labels = torch.tensor([0, 1, 0, 1])
normalize = Normalize(net.default_cfg["mean"], net.default_cfg["std"])
optimizer = torch.optim.Adam(net.parameters(), lr=0.02)
for _ in range(20):
    optimizer.zero_grad()
    noisy = images + 0.12 * torch.randn_like(images)
    torch.nn.functional.cross_entropy(net(normalize(noisy)), labels).backward()
    optimizer.step()
timm.create_model = lambda name, pretrained: net
loader = DataLoader(TensorDataset(images, labels), batch_size=4)
"""


def test_timm_example_ranks_three_defences_in_25_lines(suite):
    for module in ("art", "timm"):
        if not find_spec(module):
            pytest.skip(f"needs {module}")
    (example,) = [code for code in read_code_blocks("docs/attacks.md", "python") if "timm" in code]
    assert len(example.splitlines()) <= 25
    suite.use_real_meter()
    suite.pytester.makepyfile(my_data=DATA_MODULE, test_defences=example)
    result = suite.pytester.runpytest_subprocess(
        "--rcti-report", "--benchmark-max-time=0.05", "--rcti-budget=0.5"
    )
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(["defence *accuracy*linf-0.00784314*", "none *baseline*"])
    for defence in ("jpeg", "smoothing"):
        result.stdout.re_match_lines([rf"{defence} .*J .* 1\.000 .*eco-"])
