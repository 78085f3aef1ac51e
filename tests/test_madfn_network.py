"""MADFN's layers, against timm and against the paper's equations written out in numpy."""

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erf, softmax
from trees import count_parameters

from mer_core import FixedMask, Madfn, UserError
from mer_core.lab.report.gradcam import token_heatmaps
from mer_core.lab.run.fits import imagenet_key
from mer_core.methods.madfn import BACKBONES
from mer_core.models.madfn import focal_loss

SMALL = Madfn(backbone="micro", size=32)


def images(count, size=32):
    return torch.randint(
        256, (count, 3, size, size), generator=torch.Generator().manual_seed(0), dtype=torch.uint8
    )


@pytest.mark.parametrize("fusion", ["none", "audf", "audf-e"])
def test_unmasked_the_encoder_gives_timms_own_features(fusion):
    method = Madfn(backbone=BACKBONES["Ti/16"].weights, mask="none", fusion=fusion)
    try:
        network = method.network(load_imagenet=True).eval()
    except UserError as error:
        pytest.skip(str(error))
    features = []
    network.encoder.register_forward_hook(lambda _, __, output: features.append(output[0]))
    network(images(2, 224), torch.randn(2, 30))
    expected = (
        timm.create_model(method.backbone, pretrained=True)
        .eval()
        .forward_features(images(2, 224) / 127.5 - 1)
    )
    torch.testing.assert_close(features[0], expected, atol=1e-4, rtol=0)
    assert imagenet_key(method, True) and not imagenet_key(method.but(imagenet=False), True)


@pytest.mark.parametrize(("backbone", "millions"), [("B/16", 86), ("L/16", 303), ("H/14", 631)])
def test_backbone_sizes(backbone, millions):
    with torch.device("meta"):
        count = count_parameters(Madfn(backbone=backbone).encoder().vit)
    assert round(count / 1e6) == millions
    assert BACKBONES[backbone].parameters == pytest.approx(count, rel=0.02)


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize("fusion", ["none", "concatenate", "sum", "multiply", "audf", "audf-e"])
def test_equations_6_to_18(fusion, literal):
    torch.manual_seed(0)
    network = SMALL.but(mask="grid", fusion=fusion, literal=literal).network().eval()
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # so that no gate is still at zero
    w = {
        name.removeprefix("encoder.vit."): value.double().numpy()
        for name, value in network.state_dict().items()
    }
    image, units = images(1), torch.randn(1, 30)

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * w[
            f"{name}.weight"
        ] + w[f"{name}.bias"]

    def mlp(first, second, x):
        hidden = linear(first, x)
        return linear(second, hidden * (1 + erf(hidden / 2**0.5)) / 2)

    patches = (image[0].numpy() / 127.5 - 1).reshape(3, 8, 4, 8, 4).transpose(1, 3, 0, 2, 4).reshape(64, -1)
    tokens = patches @ w["patch_embed.proj.weight"].reshape(48, -1).T + w["patch_embed.proj.bias"]
    kept = [0, *(1 + 8 * row + column for row in (0, 2, 4, 6) for column in (0, 2, 4, 6))]
    z = (np.vstack([w["cls_token"][0], tokens]) + w["pos_embed"][0])[kept]
    z_e = linear("embed", units[0].numpy()) if fusion != "none" else None
    for at in range(2):
        block, fuser = f"blocks.{at}", f"fusers.{at}"
        q, k, v = (
            linear(f"{block}.attn.qkv", norm(f"{block}.norm1", z)).reshape(17, 3, 3, 16).transpose(1, 2, 0, 3)
        )
        heads = softmax(q @ k.transpose(0, 2, 1) / 4, axis=2) @ v  # 8
        z1 = z2 = linear(f"{block}.attn.proj", np.hstack(heads)) + z  # 6, 7
        if fusion == "audf":
            z2 = linear(f"{fuser}.gate", z_e) * norm(f"{fuser}.norm", z1) + z1  # 12, 13
        if fusion == "audf-e":
            z2 = (
                linear(f"{fuser}.gate", np.hstack([z1.mean(0), z_e])) * norm(f"{fuser}.norm", z1) + z1
            )  # 14, 15
        if fusion in ("audf", "audf-e"):
            blend = 1 if literal else w[f"{fuser}.blend"]
            z2 = blend * norm(f"{fuser}.renorm", z + z2) + (1 - blend) * z2  # 16
        z = mlp(f"{block}.mlp.fc1", f"{block}.mlp.fc2", norm(f"{block}.norm2", z2)) + z2  # 17
    first = norm("norm", z)[0]
    joined = {
        "concatenate": lambda: np.hstack([first, z_e]),
        "sum": lambda: first + z_e,
        "multiply": lambda: first * z_e,
    }
    logits = mlp("head.0", "head.2", joined.get(fusion, lambda: first)())
    if fusion.startswith("audf"):
        logits += mlp("unit_head.0", "unit_head.2", z_e)  # 18
    np.testing.assert_allclose(network(image, units)[0].detach(), logits, atol=1e-4)


def test_focal_loss():
    logits, targets = torch.tensor([[0.9, 0.1], [0.75, 0.25]]).log(), torch.tensor([0, 1])
    assert focal_loss(logits, targets, 2) == pytest.approx((0.1**2 * 0.1053605 + 0.75**2 * 1.3862944) / 2)
    assert focal_loss(logits, targets, 0) == pytest.approx((0.1053605 + 1.3862944) / 2)
    certain = torch.tensor([[200.0, 0.0]], requires_grad=True)
    assert torch.autograd.grad(focal_loss(certain, targets[:1], 0.5), certain)[0].isfinite().all()


@given(st.sampled_from(["block", "grid", "random"]), st.sampled_from([4, 8, 14, 16]), st.booleans())
def test_masks_keep_a_quarter(strategy, side, training):
    kept, _ = FixedMask(strategy, side).train(training)(images(3), images(3))
    assert all(len(set(row)) == len(row) == side**2 // 4 for row in kept.tolist())


@pytest.mark.parametrize("mask", ["block", "grid", "random", "learned"])
def test_masked_patches_are_dropped_and_a_clips_mask_is_its_own(mask):
    torch.manual_seed(0)
    encoder, lengths = SMALL.but(mask=mask).encoder().eval(), []
    for parameter in encoder.mask.parameters():
        parameter.data.normal_()
    encoder.vit.blocks[0].attn.register_forward_hook(lambda _, __, output: lengths.append(output.shape[1]))
    batch = images(4)
    tokens, kept = encoder(batch)
    assert lengths == [1 + 16]
    assert kept[2].tolist() == encoder(batch[2:3])[1][0].tolist()
    row, column = divmod(min(set(range(64)) - set(kept[0].tolist())), 8)
    batch[0, :, 4 * row : 4 * row + 4, 4 * column : 4 * column + 4] = 0
    torch.testing.assert_close(encoder(batch, kept=kept)[0], tokens)


def test_the_class_tokens_attention_feeds_back_into_the_scores():
    mask = SMALL.encoder().mask
    mask.feed_back(torch.tensor([[5, 9]]), torch.tensor([[0.9, 0.1]]))
    assert mask.attention[[5, 9, 0]].tolist() == pytest.approx([1.04, 0.96, 1])
    assert 5 in mask.eval()(None, torch.zeros(1, 64, 48))[0]
    network = SMALL.network()
    network.eval()(images(2), torch.zeros(2, 30))
    assert (network.encoder.mask.attention == 1).all()
    network.train()(images(2), torch.zeros(2, 30))
    assert (network.encoder.mask.attention != 1).any()


def test_grad_cam_puts_each_token_at_its_own_patch():
    torch.manual_seed(0)
    kept = torch.tensor([[62, 3, 24]]).repeat(8, 1)
    heat = token_heatmaps(SMALL.network().eval(), images(8), torch.zeros(8, 30), kept)
    assert set(np.flatnonzero(heat[:, 2::4, 2::4].max(axis=0) > 0.5)) == {3, 24, 62}


def test_the_mixed_precision_path_runs_and_stays_close():
    """On the CPU's bfloat16, as a stand-in for a GPU's."""
    torch.manual_seed(0)
    network, autoencoder = SMALL.network(), SMALL.reconstruction.network()

    def losses(mixed):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            return focal_loss(
                network(images(4), torch.ones(4, 30)), torch.tensor([0, 1, 2, 0]), 2
            ) + autoencoder.loss(images(4), images(4))

    losses(True).backward()
    assert network.encoder.mask.place.grad.any()
    assert losses(True).item() == pytest.approx(losses(False).item(), rel=0.03)
