"""`optimize_for_inference`. Scripted throughputs make the selection independent of the machine."""

import copy
import io
import sys
import threading
import time
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

from pytest_rcti.certify import (
    Gaussian,
    Smoothed,
    TiedAutoencoder,
    cohen_predict,
    optimization,
    optimize_for_inference,
)
from pytest_rcti.certify.optimized_net import Candidate, OptimizedNet
from pytest_rcti.certify.timeout import call_with_timeout

from .models import SignClassifier, create_generator, parametrize_predictors, requires_cuda

IMAGES = torch.rand(12, 3, 8, 8, generator=create_generator())
optimize_eagerly = partial(optimize_for_inference, compile_timeout=0, batch_size=32)


def build_model(*first_layers):
    torch.manual_seed(0)
    block = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())
    block(IMAGES * 3)
    head = nn.Linear(8 * 36, 4)
    head.bias.data[2] = 3
    return Smoothed(nn.Sequential(*first_layers, block, nn.Flatten(), head), Gaussian(0.25))


class RangeCheck(nn.Module):
    """Cannot be traced or captured, like torchvision's Normalize."""

    def forward(self, batch):
        if batch.isinf().any():
            raise ValueError("infinite input")
        return batch


def count_optimizations(net):
    if not isinstance(net, OptimizedNet):
        return 0
    return 1 + str(net.candidate).count("+") + (net.candidate.dtype.itemsize == 2)


@pytest.fixture
def script_throughput(monkeypatch):
    def set_throughput(compute_throughput):
        monkeypatch.setattr(
            optimization._CandidateSearch,
            "_measure_throughput",
            lambda self, net, *_: compute_throughput(net),
        )

    set_throughput(lambda net: 2.0 ** count_optimizations(net))
    return set_throughput


@pytest.fixture
def compiled_graphs(monkeypatch):
    """Run Dynamo without a C++ compiler, and record the graphs that it produces."""
    graphs = []

    def record_graph(graph, example_inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record_graph))
    return graphs


def test_result_agrees_with_unmodified_input_model(caplog):
    model = build_model()
    state, rng_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with caplog.at_level("INFO", "pytest_rcti.certify"):
        optimized = optimize_eagerly(model, IMAGES, torch.float32)
    assert torch.equal(rng_state, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(layer.training for layer in model.modules())
    assert not any(layer.training for layer in optimized.modules())
    torch.testing.assert_close(
        optimized(IMAGES, create_generator()), model.eval()(IMAGES, create_generator())
    )
    report = optimized.report
    assert report.selected in report.trials
    assert [trial.draws_per_second > 0 for trial in report.trials] == [True] * 3
    assert all(str(trial) in caplog.text and str(trial) in str(report) for trial in report.trials)


@parametrize_predictors
def test_fastest_candidate_is_selected_and_certified(predict, script_throughput):
    optimized = optimize_eagerly(build_model(), IMAGES.numpy(), torch.bfloat16)
    assert optimized.report.selected.candidate == Candidate(torch.bfloat16, True, True)
    assert predict(optimized, IMAGES.numpy()).certified([2] * 12, 0).all()


@pytest.mark.parametrize("speedup", [0.5, 1.01])
def test_original_is_kept_unless_a_candidate_is_faster(script_throughput, speedup):
    script_throughput(lambda net: speedup if isinstance(net, OptimizedNet) else 1)
    optimized = optimize_eagerly(build_model(), IMAGES)
    assert optimized.report.selected.candidate is None
    assert isinstance(optimized.net, nn.Sequential)


@pytest.mark.parametrize("first_layers", [[], [RangeCheck()]], ids=["traceable", "untraceable"])
def test_batch_norm_is_folded(script_throughput, first_layers):
    optimized = optimize_eagerly(build_model(*first_layers), IMAGES, torch.float32)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in optimized.modules())


def test_incorrect_folding_is_rejected(script_throughput):
    model = build_model()
    model.net[0][1].register_forward_hook(lambda layer, inputs, output: -output)
    optimized = optimize_eagerly(model, IMAGES, torch.float32)
    assert "logit error" in optimized.report.trials[1].error_message
    assert optimized.report.selected.candidate == Candidate(torch.float32, channels_last=True)


@pytest.mark.parametrize(("dtype", "offset"), [(torch.bfloat16, 1e3), (torch.float16, 1e5)])
def test_inaccurate_dtype_is_rejected(script_throughput, dtype, offset):
    class OffsetNet(SignClassifier):
        def forward(self, batch):
            return super().forward(batch + offset - offset)

    optimized = optimize_eagerly(Smoothed(OffsetNet(), Gaussian(1)), torch.zeros(4, 1), dtype)
    assert optimized.report.selected.candidate is None
    assert optimized.report.trials[1].vote_agreement < 0.99


def test_noise_and_front_keep_their_precision(script_throughput):
    torch.manual_seed(0)
    head = nn.Linear(192, 2)
    head.bias.data[1] = 9
    model = TiedAutoencoder(Gaussian(1), size=(8, 8), filters=4).stack(
        nn.Sequential(nn.Flatten(), head)
    )
    optimized, dtypes = optimize_eagerly(model, IMAGES, torch.bfloat16), set()
    assert optimized.net.candidate.dtype == torch.bfloat16
    assert optimized.sensitivity(IMAGES) == model.sensitivity(IMAGES)
    optimized.net.register_forward_pre_hook(lambda _, inputs: dtypes.add(inputs[0].dtype))
    optimized(IMAGES)
    cohen_predict(optimized, IMAGES, draws=10)
    assert dtypes == {torch.float32}


def assert_rows_are_independent(net, images):
    expected = net(images)
    assert torch.equal(net(images[:1]), expected[:1])
    assert torch.equal(net(torch.cat([images[:3], images * 100]))[:3], expected[:3])
    assert torch.equal(net(images.repeat(8, 1, 1, 1))[64:69], net(images.roll(-4, 0))[:5])
    with torch.autocast(images.device.type), torch.inference_mode():
        assert torch.equal(net(images), expected)


def test_compiled_net_is_batch_independent_and_compiles_once(script_throughput, compiled_graphs):
    optimized = optimize_for_inference(build_model(), IMAGES, torch.bfloat16, batch_size=32)
    assert optimized.net.candidate.compiled
    assert_rows_are_independent(optimized.train().to("cpu").net, IMAGES)
    cohen_predict(optimized, IMAGES, draws=37, batch_size=50)
    assert optimized.net(IMAGES[:0]).shape == (0, 4)
    assert len(compiled_graphs) == 1


def test_many_nets_do_not_exhaust_the_recompilation_limit(compiled_graphs):
    for width in range(2, 12):
        candidate = Candidate(torch.float32, compiled=True)
        OptimizedNet(nn.Linear(width, 2), candidate, torch.Size([4, width]))(torch.zeros(1, width))
    assert len(compiled_graphs) == 10


def test_result_can_be_saved_and_differentiated(script_throughput, compiled_graphs):
    optimized = optimize_for_inference(build_model(), IMAGES, torch.bfloat16, batch_size=32)
    torch.save(optimized, file := io.BytesIO())
    file.seek(0)
    loaded = torch.load(file, weights_only=False)
    assert torch.equal(loaded.net(IMAGES), optimized.net(IMAGES))
    assert loaded.report == optimized.report
    images = IMAGES.clone().requires_grad_()
    assert torch.autograd.grad(optimized(images).sum(), images)[0].any()


def raise_missing_compiler(*_):
    raise RuntimeError("No working C++ compiler found")


def compile_forever(*_):
    while True:
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("backend", "timeout", "message"),
    [(raise_missing_compiler, 90, "C++ compiler"), (compile_forever, 1, "raise compile_timeout")],
)
def test_failed_compilation_is_skipped(script_throughput, monkeypatch, backend, timeout, message):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    optimized = optimize_for_inference(build_model(), IMAGES, compile_timeout=timeout)
    assert message in optimized.report.trials[-1].error_message
    assert not optimized.net.candidate.compiled
    assert cohen_predict(optimized, IMAGES, draws=30).certified([2] * 12, 0).all()


def test_timeout_waits_for_an_import_and_leaves_no_thread(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import time\ntime.sleep(0.3)\nIS_COMPLETE = True")
    monkeypatch.syspath_prepend(tmp_path)
    threads = set(threading.enumerate())
    with pytest.raises(TimeoutError):
        call_with_timeout(lambda: compile_forever(__import__("slow_module")), 0.1)
    assert sys.modules.pop("slow_module").IS_COMPLETE
    assert set(threading.enumerate()) <= threads


def test_net_with_view_and_output_object_is_optimized(script_throughput):
    class ViewNet(nn.Module):
        def forward(self, batch):
            return SimpleNamespace(logits=batch.view(len(batch), -1))

    optimized = optimize_eagerly(Smoothed(ViewNet(), Gaussian(1)), IMAGES, torch.float32)
    assert optimized.report.selected.candidate == Candidate(torch.float32)
    with pytest.raises(ValueError, match=r"shape \(3, 8, 8\), got \(1, 8, 8\)"):
        optimized(IMAGES[:, :1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dtype": torch.int8}, "dtype"),
        ({"batch_size": 0}, "batch_size"),
        ({"compile_timeout": float("nan")}, "compile_timeout"),
        ({"example_images": IMAGES[:0]}, "at least 1 image"),
        ({"model": build_model(nn.Softmax(dim=0))}, "mixes the images"),
    ],
)
def test_invalid_arguments_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        optimize_for_inference(**{"model": build_model(), "example_images": IMAGES, **settings})


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")
def test_padded_net_never_copies_from_device():
    with FakeTensorMode():
        layer = nn.Linear(8, 3, device="cuda", dtype=torch.float16)
        net = OptimizedNet(layer, Candidate(torch.float16), torch.Size([4, 8]))
        logits = net(torch.zeros(10, 8, device="cuda"))
    assert (logits.device.type, logits.dtype, logits.shape) == ("cuda", torch.float32, (10, 3))


@requires_cuda
def test_cuda_net_with_all_optimizations_is_batch_independent(script_throughput):
    images = IMAGES.cuda()
    optimized = optimize_for_inference(build_model().cuda(), images, batch_size=32)
    expected = Candidate(torch.float16, True, True, True, True)
    assert optimized.report.selected.candidate == expected, str(optimized.report)
    assert_rows_are_independent(optimized.net, images)
    assert cohen_predict(optimized, images, draws=300).certified([2] * 12, 0).all()
    logits = optimized.net(images)
    torch.testing.assert_close(optimized.cpu().cuda().net(images), logits, rtol=0.01, atol=0.01)


@requires_cuda
def test_cuda_graph_is_skipped_for_a_net_that_synchronizes(script_throughput):
    optimized = optimize_eagerly(build_model(RangeCheck()).cuda(), IMAGES.cuda())
    assert "synchroniz" in optimized.report.trials[-1].error_message
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert cohen_predict(optimized, IMAGES.cuda(), draws=30).certified([2] * 12, 0).all()
