"""Fine-tune an ImageNet ResNet-18 on Fashion-MNIST, and certify the one network that results.

Needs `pip install ".[pretrained]"`. Run it as: python examples/fine_tune_resnet.py [FOLDER]
"""

import sys

import timm
import torch
from torch import Tensor, nn

from pbtools import datasets, models


class Classifier(nn.Module):
    """Takes grey pictures with pixels 0 to 255. Only the last block and the head learn."""

    def __init__(self) -> None:
        super().__init__()
        self.net = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)
        for name, parameter in self.net.named_parameters():
            parameter.requires_grad = name.startswith(("layer4.", "fc."))

    def forward(self, pictures: Tensor) -> Tensor:
        grey = (pictures[:, None] / 255 - 0.45) / 0.225  # ImageNet's statistics, and not ours
        return self.net(nn.functional.interpolate(grey, 64, mode="bilinear").expand(-1, 3, -1, -1))


def certify(folder: str | None = None, size: int = 20_000) -> models.CertifiedNetwork:
    pictures, labels = (part[:size] for part in datasets.load("fashion-mnist", "train"))
    torch.manual_seed(0)
    certified = models.learn(
        Classifier(),
        pictures,
        labels,
        trained_on="other data",  # ImageNet
        prior_fraction=0.5,  # fine-tunes on one half, and certifies on the other
        prior_epochs=4,
        epochs=1,
        folder=folder,
        save_trunk=False,  # timm can supply the frozen blocks again
    )
    return certified.deterministic()


if __name__ == "__main__":
    one = certify(sys.argv[1] if sys.argv[1:] else None)
    print(one)
    print(
        f"Test error, measured afterwards: {one.error(*datasets.load('fashion-mnist', 'test')):.4f}"
    )
