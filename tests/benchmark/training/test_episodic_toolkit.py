import pytest
import torch
from torch import nn
from torchvision.transforms.v2 import functional as theirs

from fslbench import CropAndJitter, prototype_scores
from fslbench.training.few_shot_backbones import Conv4, ResNet12
from with_easyfsl import plain_conv4


@pytest.mark.parametrize(("channels", "size", "width"), [(3, 84, 1600), (3, 32, 256), (1, 28, 64)])
def test_conv4_is_the_textbook_network_in_training_and_folded(channels, size, width):
    torch.manual_seed(0)
    ours, plain, images = Conv4(channels, size), plain_conv4(channels), torch.randn(3, channels, size, size)
    for module in plain:
        if isinstance(module, nn.BatchNorm2d):
            nn.init.normal_(module.weight)  # some are negative, which would tell on a pool before the norm
            nn.init.normal_(module.bias)
    ours.load_state_dict(dict(zip(ours.state_dict(), plain.state_dict().values(), strict=True)))
    assert ours.width == width
    torch.testing.assert_close(ours(images), plain(images))
    with torch.no_grad():
        torch.testing.assert_close(ours.eval()(images), plain.eval()(images), rtol=1e-4, atol=1e-4)


def test_resnet12_has_the_published_size_and_both_take_tiny_images():
    assert sum(parameter.numel() for parameter in ResNet12(3, 84).parameters()) == 12_424_320
    for backbone in (ResNet12(1, 8).eval(), Conv4(1, 8).eval()):
        images = torch.randn(2, 1, 8, 8)
        features = backbone(images)
        assert features.shape == (2, backbone.width)
        with torch.no_grad():
            torch.testing.assert_close(backbone(images), features)


def test_prototype_scores_give_the_softmax_of_squared_distances():
    queries, prototypes = torch.randn(3, 7, 4), torch.randn(3, 5, 4)
    expected = (-torch.cdist(queries, prototypes).square() / 4).softmax(-1)
    torch.testing.assert_close(prototype_scores(queries, prototypes, 4).softmax(-1), expected)


def drawn(view, image, count=400):
    return view(image.expand(count, -1, -1, -1), torch.Generator().manual_seed(0))


def test_crops_cover_the_stated_areas_and_flip_as_asked():
    ramp = torch.arange(64.0).expand(64, 64)
    views = drawn(CropAndJitter(min_area=0.5, mirror=True, strength=0), torch.stack([ramp, ramp.T, ramp]))
    across, down = (views[:, :2, -1, -1] - views[:, :2, 0, 0]).T / 63
    assert 0.49 < (across * down).abs().min() < 0.52 and 0.95 < (across * down).abs().max() <= 1
    assert 0.4 < (across < 0).float().mean() < 0.6 and (down > 0).all()


def test_colours_move_as_torchvisions_do():
    colour = torch.tensor([140.0, 100, 60]).view(3, 1, 1).expand(3, 4, 4)
    assert torch.allclose(drawn(CropAndJitter(jitter_chance=0), colour), colour, atol=1e-3)
    grey = theirs.rgb_to_grayscale(colour / 255) * 255
    assert torch.allclose(drawn(CropAndJitter(jitter_chance=0, grey_chance=1), colour), grey, atol=0.1)
    brightness = drawn(CropAndJitter(), colour[1:2])[:, 0, 0, 0] / 100
    assert 0.6 <= brightness.min() < 0.62 and 1.38 < brightness.max() <= 1.4
    turned = drawn(CropAndJitter(strength=0, hue=1 / 3), colour)[:, :, 0, 0]
    for turn in (-1 / 3, 1 / 3):  # the widest turns permute the channels
        assert (turned - 255 * theirs.adjust_hue(colour / 255, turn)[:, 0, 0]).norm(dim=1).min() < 3
