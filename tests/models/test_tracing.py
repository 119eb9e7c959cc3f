"""Usual code is traced, and a certificate states why other code is not."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from pbtools import models
from tests.models import toy
from tests.models.architectures import LENGTH, WORDS, sentences
from tests.models.toy import Custom

pytestmark = pytest.mark.slow


def assign_to_slices(model, x):
    hidden = model.a(x)
    hidden[:, 0] = 0
    hidden[:, 1:3] = x[:, :2]
    return model.head(hidden)


def encode_with_padding(model, tokens):
    is_padding = (tokens == 0) & (torch.arange(LENGTH) > 0)
    return model.head(model.encoder(model.words(tokens), src_key_padding_mask=is_padding)[:, 0])


def branch_on_values(model, x):
    if x.any():
        return model.head(x)
    return model.head(-x)


def build_padded_encoder():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
    return Custom(encode_with_padding, encoder=encoder, words=nn.Embedding(WORDS, 4))


MASK = torch.arange(8) % 2 == 0
TRACEABLE = {
    "one-hot": (
        Custom(lambda m, x: m.head(functional.one_hot(x, WORDS)[..., :4].float().mean(1))),
        sentences(200),
    ),
    "padding mask": (build_padded_encoder(), sentences(200)),
    "slice assignment": (Custom(assign_to_slices), toy.examples(200)),
    "constant mask": (Custom(lambda m, x: m.head(x.repeat(1, 2)[:, MASK])), toy.examples(200)),
    "constant branch": (
        Custom(lambda m, x: m.head(x.roll(int(m.k), 1) if m.k > 1 else -x), k=torch.tensor(2)),
        toy.examples(200),
    ),
    "vmap": (Custom(lambda m, x: m.head(torch.vmap(torch.tanh)(x))), toy.examples(200)),
}


@pytest.mark.parametrize("name", TRACEABLE)
def test_learn_usual_operations_are_traced(name):
    model, (x, y) = TRACEABLE[name]
    network = toy.quick(model, x, y, passes=1).deterministic()
    assert network.certificate.tracing_error is None and "Not traced" not in repr(network)
    assert torch.equal(network.predict(x), (network.model(x)[:, 0] > 0).long())


@pytest.mark.parametrize("frozen", [(), ["a"]], ids=["whole model", "frozen backbone"])
def test_learn_branch_on_values_certificate_states_the_cause(frozen, tmp_path, capfd):
    certified = toy.quick(Custom(branch_on_values), passes=1, frozen=frozen, folder=tmp_path)
    for predictor in (certified, models.load(tmp_path, Custom(branch_on_values)).deterministic()):
        cause = predictor.certificate.tracing_error
        assert "values in Python" in cause and "`if x.any():` in branch_on_values" in cause
        assert "Not traced" in repr(predictor) and cause in repr(predictor)
    assert certified.record["tracing_error"] == cause
    assert capfd.readouterr() == ("", "")


def test_learn_branch_on_input_through_in_place_write_is_not_traced():
    def wiring(model, x):
        flags = torch.zeros(2)
        view = flags[:1]
        view += x.abs().max() > 100
        return model.head(-x if flags.any() else x)

    assert "flags.any()" in toy.quick(Custom(wiring), passes=1).certificate.tracing_error


def test_learn_tracer_failure_of_any_kind_is_stated(monkeypatch):
    def raise_error(*args, **kwargs):
        raise KeyError("a changed API")

    monkeypatch.setattr(torch.export, "export", raise_error)
    assert "KeyError: 'a changed API'" in repr(toy.quick(toy.mlp(), passes=1))
