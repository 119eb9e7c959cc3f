"""Real pretrained models, loaded by name. They need the `pretrained` extra and a model hub."""

import random
import runpy

import pytest
import torch
from torch import nn

from pbtools import datasets, models
from pbtools.experiments import verify
from tests.course.helpers import ROOT

timm, peft, transformers = map(pytest.importorskip, ("timm", "peft", "transformers"))
pytestmark = pytest.mark.slow

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(autouse=True)
def limit_hub_timeout(monkeypatch):
    """huggingface_hub 2.10 raises OverflowError if HF_HUB_ETAG_TIMEOUT is very large."""
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", min(constants.HF_HUB_ETAG_TIMEOUT, 600))


def test_the_worked_example_at_a_small_size(tmp_path):
    example = runpy.run_path(str(ROOT / "examples/fine_tune_resnet.py"))
    one = example["certify"](tmp_path, size=1000)
    assert one.record["head"][0].startswith("net.layer4") and one.bound < 0.7
    assert type(one.model) is example["Classifier"] and one.certificate.tracing_error is None
    pictures, labels = (torch.tensor(part[:200]) for part in datasets.load("fashion-mnist", "test"))
    assert (one.model(pictures).argmax(1) != labels).float().mean() < one.bound
    loaded = models.load(tmp_path, example["Classifier"]()).deterministic()
    assert torch.equal(loaded.model(pictures[:9]), one.model(pictures[:9]))


class Probe(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
        self.head = nn.Linear(384, 10)

    def forward(self, pictures):
        return self.head(self.trunk(pictures[:, None].expand(-1, 3, -1, -1) / 255).pooler_output)


def test_a_linear_head_on_dinov2(tmp_path):
    x, y = (part[:600] for part in datasets.load("fashion-mnist", "train"))
    torch.manual_seed(0)
    model = Probe()
    model.trunk.requires_grad_(False)
    options = {"prior_fraction": 0.5, "save_trunk": False, "folder": tmp_path, "progress": False}
    certified = models.learn(model, x, y, trained_on="other data", **options)
    assert certified.record["head"] == ["head"] and certified.deterministic().bound < 0.7
    assert certified.certificate.tracing_error is None
    assert (tmp_path / "posterior.safetensors").stat().st_size < 2e6


def make_reviews(n, seed, name=MINILM):
    rng = random.Random(seed)
    words = ["dull", "awful", "boring", "poor", "weak"], ["great", "lovely", "fun", "fine", "good"]
    start = ["the", "this", "my first"], ["film", "book", "meal", "song"], ["was", "is", "felt"]
    moods = [rng.randrange(2) for _ in range(n)]
    texts = [" ".join(map(rng.choice, [*start, words[m], ["and"], words[m]])) for m in moods]
    texts = [rng.choice(["", "well ", "to be honest "]) + text for text in texts]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer(texts, padding="max_length", max_length=14, return_tensors="pt")
    return inputs, [("bad", "good")[mood] for mood in moods]


def with_lora():
    torch.manual_seed(0)
    base = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=2)
    settings = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query", "value"])
    return peft.get_peft_model(base, settings)


def test_lora_factors_are_random(tmp_path):
    inputs, labels = make_reviews(600, 0)
    options = {"prior_fraction": 0.5, "prior_epochs": 12, "epochs": 2, "passes": 2}
    options |= {"save_trunk": False, "folder": tmp_path, "progress": False}
    certified = models.learn(with_lora(), inputs, labels, trained_on="other data", **options)
    assert sum("lora_" in name for name in certified.posterior) == 24
    assert certified.certificate.tracing_error is None
    one, (fresh, truth) = certified.deterministic(), make_reviews(200, 1)
    assert type(one.model) is type(with_lora()) and one.error(fresh, truth) < one.bound < 0.2
    assert list(one.predict(fresh) == "good") == one.model(**fresh).logits.argmax(1).tolist()
    assert (tmp_path / "posterior.safetensors").stat().st_size < 2e6
    assert verify(tmp_path, model=with_lora(), data=inputs, y=labels).ok


def build_text_classifier(name):
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)
    if model.config.pad_token_id is None:
        model.config.pad_token_id = model.config.eos_token_id
    model.base_model.requires_grad_(False)
    return model


@pytest.mark.parametrize("name", [MINILM, "distilbert/distilgpt2"])
def test_learn_text_classifier_with_padding_mask_is_traced(name, tmp_path):
    inputs, labels = make_reviews(300, 0, name)
    assert len(inputs["attention_mask"].sum(1).unique()) > 2
    options = {"prior_fraction": 0.5, "prior_epochs": 8, "epochs": 1, "passes": 2}
    options |= {"save_trunk": False, "folder": tmp_path, "progress": False}
    options |= {"trained_on": "other data", "prior_learning_rate": 0.01}
    certified = models.learn(build_text_classifier(name), inputs, labels, **options)
    assert certified.certificate.tracing_error is None
    network = models.load(tmp_path, build_text_classifier(name)).deterministic()
    assert not network.certificate.confirmed_by_probes
    test_inputs, test_labels = make_reviews(100, 1, name)
    assert network.error(test_inputs, test_labels) < network.bound < 0.8
    expected = network.model(**test_inputs).logits.argmax(1).tolist()
    assert list(network.predict(test_inputs) == "good") == expected
    # The graph must read the mask, although it was traced on other inputs.
    unmasked = dict(test_inputs) | {"attention_mask": torch.ones_like(test_inputs["input_ids"])}
    for given in (test_inputs, unmasked):
        actual = network._scores(network._inputs(given))
        torch.testing.assert_close(actual, network.model(**given).logits, rtol=1e-3, atol=1e-3)
