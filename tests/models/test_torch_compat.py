"""Each private torch API in `torch_compat` still behaves as pbtools assumes."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn

import pbtools
from pbtools.core.devices import full_precision
from pbtools.core.modules import torch_compat
from pbtools.core.modules.tracing import TracedFunction, export_function


def export_nodes(function):
    return list(export_function(function, [torch.ones(2, 3)]).graph.nodes)


def test_source_outside_torch_compat_uses_no_private_torch_module():
    pattern = re.compile(r"torch(\.\w+)*\.(_[a-zA-Z]|experimental)")
    paths = [
        path
        for path in Path(pbtools.__file__).parent.rglob("*.py")
        if path.name != "torch_compat.py"
    ]
    assert [path.name for path in paths if pattern.search(path.read_text("utf-8"))] == []


def test_version_counter_after_write_through_view_increases():
    tensor = torch.zeros(3)
    before = torch_compat.get_version_counter(tensor)
    tensor.relu()
    assert torch_compat.get_version_counter(tensor) == before
    tensor[1:].relu_()
    assert torch_compat.get_version_counter(tensor) > before


@pytest.mark.parametrize("method", ["register_forward_hook", "register_forward_pre_hook"])
def test_has_forward_hooks_follows_registration_and_removal(method):
    layer = nn.Linear(1, 1)
    handle = getattr(layer, method)(lambda *_: None)
    assert torch_compat.has_forward_hooks(layer)
    handle.remove()
    assert not torch_compat.has_forward_hooks(layer)


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.Conv2d, nn.Conv3d])
def test_convolution_function_with_other_weights_matches_that_layer(kind):
    layer, other = (kind(2, 2, 3, padding=1, groups=2, padding_mode="circular") for _ in range(2))
    x = torch.randn(1, 2, *[4] * (layer.weight.ndim - 2))
    actual = torch_compat.get_convolution_function(layer)(x, other.weight, other.bias)
    assert torch.equal(actual, other(x))


def test_is_mutating_marks_only_in_place_operators():
    nodes = export_nodes(lambda x: x.sin().relu_())
    assert [node.name for node in nodes if torch_compat.is_mutating(node)] == ["relu_"]


def test_is_transform_call_marks_only_graphs_with_vmap():
    assert any(map(torch_compat.is_transform_call, export_nodes(torch.vmap(torch.sum))))
    assert not any(map(torch_compat.is_transform_call, export_nodes(torch.sum)))


def test_assertion_operators_cover_those_that_export_inserts():
    mask = torch.tensor([True, False, True])
    nodes = export_nodes(lambda x: x.to(torch.float64)[:, mask])
    inserted = {node.target for node in nodes if re.search("assert|constrain", str(node.target))}
    assert inserted and inserted <= set(torch_compat.ASSERTION_OPERATORS)


@pytest.mark.parametrize("operator", torch_compat.VIEW_OPERATORS, ids=str)
def test_view_operator_equals_reshape(operator):
    assert torch.equal(operator(torch.arange(6), [2, 3]), torch.arange(6).reshape(2, 3))


def test_batch_norm_operator_after_replacement_computes_the_same():
    model = nn.Sequential(nn.BatchNorm1d(3, eps=0.5), nn.ReLU(inplace=True))
    x = torch.randn(9, 3)
    model(3 * x + 1)
    model.eval()
    nodes = export_function(model, [x]).run_decompositions({}).graph.nodes
    assert torch_compat.BATCH_NORM_OPERATOR in [node.target for node in nodes]
    torch.testing.assert_close(TracedFunction(model, [x])(x), model(x))


@pytest.mark.filterwarnings("error")
def test_vmap_fallback_after_disabling_prints_nothing(capfd):
    torch_compat.disable_vmap_fallback_warning()
    assert torch.vmap(torch.ops.aten.histc.default)(torch.ones(2, 3)).shape == (2, 100)
    assert capfd.readouterr().err == ""


def test_exportable_backends_with_newer_tf32_flags_exports_and_restores():
    cudnn = torch.backends.cudnn
    with full_precision():
        assert export_nodes(torch.sum)
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "ieee")
    assert cudnn.enabled and torch.backends.mkldnn.enabled and cudnn.allow_tf32


def test_attribute_snapshot_restore_undoes_assignments():
    layer = nn.BatchNorm1d(2)
    snapshot, mean = torch_compat.AttributeSnapshot(layer), layer.running_mean
    layer.running_mean, layer.eps, layer.added = torch.ones(2), 1.0, 1
    snapshot.restore()
    assert layer.running_mean is mean and layer.eps == 1e-5 and not hasattr(layer, "added")
