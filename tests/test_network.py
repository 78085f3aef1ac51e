import copy

import numba
import numpy as np
import pytest
import torch
import trees
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.nn import functional as F
from trees import count_parameters

from mer_core import DualBranch, Ststnet, TrainingSet, training
from mer_core.lab.fast.fused import _gelu, conv_norm_gelu_pool, conv_relu_norm_pool, passes_for
from mer_core.lab.fast.layers import Dropout, sped_up, with_own_dropout
from mer_core.lab.fast.mixing import mix
from mer_core.lab.fast.vectors import LANES, load, store
from mer_core.lab.fast.winograd import WinogradConvolution
from mer_core.models.dual_branch import Mixer


def test_counts_equal_table_5_row_by_row():
    network, (count_macs,) = DualBranch().network(), trees.notebook_functions("08-complexity", "count_macs")
    printed = {
        "mixer.conv": (3, 301_056),
        "branches.0.stages.0": (468, 5_419_008),
        "branches.0.stages.1": (5_328, 16_257_024),
        "branches.0.stages.2": (55_680, 43_352_064),
        "branches.0.attention": (8_241, 17_796),
        "branches.0.project": (401_472, 401_408),
        "branches.1": (471_189, 65_447_300),
        "classifier": (387, 384),
        "": (942_770, 131_196_040),
    }
    macs = count_macs(network, 8, 112, 112)
    assert {
        layer: (count_parameters(network.get_submodule(layer)), macs[layer]) for layer in printed
    } == printed


@pytest.mark.parametrize(
    ("change", "parameters"),
    [
        ({"stm": False}, 942_770 - 5),
        ({"shared_mixer": False}, 942_770 + 5),
        ({"cbam": False}, 942_770 - 2 * 8_241),
        ({"alphas": [1, 5, 9, 13], "branches": 1}, 5 + 471_189 + 64 * 3 + 3),
        ({"branches": 1}, 5 + 471_189 + 4 * 12 * 9 + 64 * 3 + 3),
    ],
)
def test_each_switch_removes_its_own_part(change, parameters):
    assert count_parameters(DualBranch(**change).network()) == parameters


@pytest.mark.parametrize("change", [{"size": 17}, {"size": 50}, {"alphas": [9], "branches": 1}])
def test_odd_shapes_train_and_survive_their_weights(change):
    method = DualBranch(size=16, epochs=1, batch_size=4).but(**change)
    inputs = np.random.default_rng(0).random((5, len(method.alphas), method.size, method.size), np.float32)
    *_, predictor = method.fit(TrainingSet(inputs, np.array([0, 1, 0, 1, 0]), 2, seed=0), "cpu")
    np.testing.assert_allclose(predictor(inputs).sum(axis=1), 1, rtol=1e-6)
    np.testing.assert_allclose(method.restore(predictor.weights(), 2)(inputs), predictor(inputs), atol=1e-6)


def outcome(layers, module, x):
    """Everything that a training step reads or changes."""
    module, x = copy.deepcopy(module), x.clone().requires_grad_()
    output = layers(x * 1, module)
    (output * torch.arange(output.numel()).cos().view(output.shape)).sum().backward()
    return [output, x.grad, *(parameter.grad for parameter in module.parameters()), *module.buffers()]


def plain_gelu_stage(x, conv, norm):
    return F.max_pool2d(F.gelu(norm(conv(x))), 2)


def plain_relu_stage(x, conv, norm):
    return F.max_pool2d(norm(conv(x).relu()), 3, padding=1)


@given(
    st.integers(1, 4),
    st.sampled_from([3, 12]),  # each count of channels is compiled anew
    st.integers(2, 13),
    st.integers(2, 13),
    st.booleans(),
    st.integers(0, 999),
)
def test_the_fused_stage_equals_the_plain_layers(count, channels, height, width, ties, seed):
    torch.manual_seed(seed)
    layers = conv, norm = torch.nn.ModuleList(
        [torch.nn.Conv2d(2, channels, 3, padding=1), torch.nn.BatchNorm2d(channels)]
    )
    norm.weight.data.normal_()  # negative scales too
    norm.bias.data.normal_(-0.5, 0.5)  # around GELU's dip
    x = 1 + torch.randn(count, 2, height, width)
    if ties:
        x, conv.weight.data = x.round(), (4 * conv.weight.data).round()
        conv.bias.data = (8 * conv.bias.data).round() / 2
    for ways in [(conv_norm_gelu_pool, plain_gelu_stage), (conv_relu_norm_pool, plain_relu_stage)]:
        fused, plain = (outcome(lambda x, layers, way=way: way(x, *layers), layers, x) for way in ways)
        torch.testing.assert_close(fused, plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("method", "shape"),
    [
        (DualBranch(), (8, 112, 112)),
        (DualBranch(size=32, branches=1, width=2**0.5), (8, 32, 32)),
        (Ststnet(), (3, 28, 28)),
    ],
)
def test_whole_networks_have_the_outputs_and_gradients_of_their_plain_layers(method, shape):
    def step(x, network):
        torch.manual_seed(1)
        return network(x)

    torch.manual_seed(0)
    network, x = method.network(3), torch.rand(4, *shape)
    plain = outcome(step, with_own_dropout(network), x)
    torch.testing.assert_close(outcome(step, sped_up(network), x), plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("rate", [0.2, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    kept = Dropout(rate)(torch.ones(99, 7, 9, 9))
    assert kept.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    np.testing.assert_allclose((kept == 0).float().mean((0, 2, 3)), rate, atol=0.02)
    assert (Dropout(rate, whole_maps=True)(torch.ones(9, 7, 3, 3)).std((2, 3)) == 0).all()


def test_the_fused_stage_refuses_a_second_backward_pass():
    x = torch.randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last).requires_grad_()
    total = conv_norm_gelu_pool(x, torch.nn.Conv2d(3, 3, 3, padding=1), torch.nn.BatchNorm2d(3)).sum()
    total.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_the_mixer_trains_as_its_convolution_would():
    torch.manual_seed(0)
    mixer, x = Mixer(), torch.rand(3, 8, 6, 5)
    plain = outcome(lambda x, mixer: x + mixer.norm(mixer.conv(x[:, None])).relu()[:, 0], mixer, x)
    torch.testing.assert_close(
        outcome(lambda x, mixer: mixer(x), sped_up(mixer), x), plain, atol=1e-4, rtol=1e-4
    )


@given(
    st.integers(1, 4), st.integers(1, 9), st.integers(2, 20), st.sampled_from([0.01, 1]), st.integers(0, 99)
)
def test_the_fused_mixer_equals_the_plain_one(count, levels, side, contrast, seed):
    torch.manual_seed(seed)
    mixer, images = Mixer(), 0.3 + contrast * torch.rand(count, levels, side, side + 1)
    torch.nn.init.normal_(mixer.norm.weight), torch.nn.init.normal_(mixer.norm.bias, std=0.3)

    def fused(x, mixer):
        return mix(x.detach(), mixer.conv, mixer.norm)

    output, _, *state = outcome(lambda x, mixer: mixer(x), copy.deepcopy(mixer).double(), images.double())
    found, _, *found_state = outcome(fused, mixer, images)
    torch.testing.assert_close(
        [found, *found_state], [output, *state], atol=1e-3, rtol=1e-3, check_dtype=False
    )


def test_the_learning_rate_is_halved_once(monkeypatch):
    rates, train = [], training.train

    def watched(network, loss, batches, optimiser, *rest, **options):
        optimiser.register_step_pre_hook(lambda *_: rates.append(optimiser.param_groups[0]["lr"]))
        return train(network, loss, batches, optimiser, *rest, **options)

    monkeypatch.setattr(training, "train", watched)
    data = TrainingSet(np.random.default_rng(0).random((2, 8, 16, 16), np.float32), np.array([0, 1]), 2, 0)
    assert len(list(DualBranch(size=16, epochs=5, halve_after=2).fit(data, "cpu"))) == 5
    assert rates == [1e-3, 1e-3, 5e-4, 5e-4, 5e-4]


def winograd_and_direct(count, channels, height, width):
    torch.manual_seed(0)
    conv, x = torch.nn.Conv2d(channels, 3, 3, padding=1), torch.randn(count, channels, height, width)

    def ours(x, conv):
        bias = conv.bias[:, None, None]
        return (
            WinogradConvolution.apply(x.movedim(1, -1), conv.weight, conv.bias.detach()).movedim(-1, 1)
            + bias
            - bias.detach()
        )

    return outcome(ours, conv, x), outcome(lambda x, conv: conv(x), conv, x)


@given(st.integers(1, 5), st.integers(1, 5), st.sampled_from([4, 8, 12]), st.sampled_from([4, 8]))
def test_winograds_convolution_equals_the_direct_one(count, channels, height, width):
    torch.testing.assert_close(*winograd_and_direct(count, channels, height, width), atol=2e-4, rtol=1e-4)


@given(
    st.integers(1, 5), st.sampled_from([3, 12, 48]), st.sampled_from([4, 12, 40]), st.sampled_from([4, 36])
)
def test_winograds_convolution_holds_for_many_channels_and_several_parts(count, channels, height, width):
    """A weight's gradient sums thousands of pixels here, so its rounding grows with the sums' size."""
    for found, expected in zip(*winograd_and_direct(count, channels, height, width), strict=True):
        torch.testing.assert_close(found, expected, atol=2e-5 * max(1, expected.abs().max().item()), rtol=0)


def test_each_shape_of_the_fused_kernels_is_cached_under_its_own_name():
    kernels = [
        each
        for shape in [(12, 2, 0, False), (48, 2, 0, False), (12, 3, 1, True)]
        for each in passes_for(*shape)
    ]
    assert len({each.py_func.__qualname__ for each in kernels}) == len(kernels) == 12


def test_the_kernels_gelu_and_its_slope_equal_the_closed_form():
    @numba.njit
    def apply(x, values, slopes):
        for start in range(0, len(x), LANES):
            value, slope = _gelu(load(x, start, LANES))
            store(values, start, LANES, value)
            store(slopes, start, LANES, slope)

    x = np.linspace(-40, 40, 4000 * LANES, dtype=np.float32)
    apply(x, values := np.empty_like(x), slopes := np.empty_like(x))
    np.testing.assert_allclose(values, x * stats.norm.cdf(x), atol=6e-7, rtol=1e-7)
    np.testing.assert_allclose(slopes, stats.norm.cdf(x) + x * stats.norm.pdf(x), atol=1e-6)
