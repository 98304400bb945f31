import pytest
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.autoaugment import AutoAugment as Theirs
from torchvision.transforms.autoaugment import _apply_op

from fslbench import AutoAugment
from fslbench.training.autoaugment import OPERATIONS


def pictures(count, channels=3):
    return torch.randint(
        20, 230, (count, channels, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("channels", [1, 3])
def test_each_operation_equals_torchvisions_image_by_image(name, channels):
    magnitudes, signed = Theirs()._augmentation_space(10, (32, 32))[name]
    levels = torch.tensor([9, -7, 4, -2, 0])
    images = pictures(len(levels), channels)
    ours = OPERATIONS[name](images, levels.view(-1, 1, 1, 1) / 9)
    for image, level, result in zip(images, levels, ours, strict=True):
        magnitude = float(magnitudes[abs(level)] * (level.sign() if signed else 1)) if magnitudes.ndim else 0.0
        magnitude = round(magnitude) if name.startswith("Translate") else magnitude  # theirs rounds down
        expected = _apply_op(image, name, magnitude, InterpolationMode.NEAREST, [128.0] * channels)
        assert ((result.int() - expected).abs() > 2).float().mean() < 0.02, level


@pytest.mark.parametrize("policy", ["cifar10", "imagenet"])
def test_each_image_draws_its_own_transform_from_the_generator(policy):
    images = pictures(1).repeat(2000, 1, 1, 1)
    first, again = (AutoAugment(policy)(images, torch.Generator().manual_seed(0)) for _ in range(2))
    assert torch.equal(first, again)
    assert torch.equal(images[0], pictures(1)[0])
    torch.manual_seed(0)
    reference = Theirs(type(Theirs().policy)(policy), fill=128)
    theirs = torch.stack([reference(image) for image in images[:1000]])
    for measure in (lambda x: (x == images[0]).flatten(1).all(1), lambda x: (x.int() - images[0]).abs() / 255):
        assert measure(first).float().mean().item() == pytest.approx(measure(theirs).float().mean().item(), abs=0.03)
