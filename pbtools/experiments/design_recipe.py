"""What the recipes of the designs share: the shipped pictures, and their record."""

from dataclasses import asdict
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from pbtools import datasets
from pbtools.core.modules.options import Options
from pbtools.core.modules.recipe import ModuleRecipe
from pbtools.core.recipe import Examples
from pbtools.errors import PBToolsError


class DesignRecipe(ModuleRecipe):
    """Runs a `design_class`: a dataclass with `dataset`, `classes`, `inputs` and `model`."""

    design_class: ClassVar[type]
    warm_up = 0.0

    def __init__(self, design: Any, draw: int = 0) -> None:
        super().__init__(self.options_of(design))
        self.design, self.draw = design, draw

    @staticmethod
    def options_of(design: Any, **fixed: Any) -> Options:
        """The design's own training settings, with those that are `fixed` for its kind."""
        own = {k: v for k, v in asdict(design).items() if k in Options.__dataclass_fields__}
        fixed = {"delta": 0.025, "delta_mc": 0.01} | fixed
        return Options(**own, **fixed)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(cls.design_class(**record["design"]), record.get("draw", 0))

    def describe(self) -> dict[str, Any]:
        task = {"dataset": self.design.dataset, "classes": self.design.classes}
        return {**task, **super().describe(), "design": asdict(self.design), "draw": self.draw}

    def request(self, record: dict[str, Any]) -> dict[str, Any]:
        return {"recipe": record.get("recipe"), **record.get("design", {})}

    def model(self) -> nn.Module:
        return self.design.model()

    @cached_property
    def all_examples(self) -> Examples:
        return self._pictures("train")

    def examples(self, split: str) -> Examples | None:
        return super().examples(split) or self._pictures(split)

    def _pictures(self, split: str) -> Examples:
        """With two classes, label 1 stands for classes 0 to 4."""
        images, labels = datasets.load(self.design.dataset, split)
        y = torch.from_numpy(labels)
        return self.design.inputs(images), (y < 5).long() if self.design.classes == 2 else y


def scaled(images: Any) -> Tensor:
    """Pictures with pixels 0 to 255, as pictures with pixels in [0, 1]."""
    images = torch.as_tensor(images)
    if images.shape[1:] != (28, 28) or not len(images):
        raise PBToolsError(f"images must have shape (n, 28, 28), got {tuple(images.shape)}")
    return images.float() / 255
