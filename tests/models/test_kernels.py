import pytest
import torch
from torch.nn import functional as F

from erc_models import kernels


@pytest.mark.parametrize("shape", [(7, 12), (3, 4, 12)])
@pytest.mark.parametrize(("transposed", "biased"), [(False, True), (True, False)])
def test_a_large_product_has_torchs_values_and_gradients(monkeypatch, shape, transposed, biased):
    monkeypatch.setattr(kernels, "LARGE_PRODUCT", 1)
    monkeypatch.setattr(kernels, "ONEDNN_BEATS_MKL", kernels.HAS_ONEDNN)
    torch.manual_seed(0)
    leaves = [torch.randn(size, requires_grad=True) for size in (shape, (12, 5) if transposed else (5, 12), (5,))]
    x, weight, *bias = leaves = leaves[: 2 + biased]
    found, expected = (way(x, weight.T if transposed else weight, *bias) for way in (kernels.linear, F.linear))
    torch.testing.assert_close(found, expected)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, upstream) for y in (found, expected)))


@pytest.mark.parametrize("p", [0.01, 0.2, 0.5, 0.97])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(p):
    dropout, x = kernels.Dropout(p), torch.ones(100_001, 4, requires_grad=True)
    torch.manual_seed(0)
    (y := dropout(x)).sum().backward()
    dropped = (y == 0).float()
    # Each column takes another part of the random numbers.
    assert dropped.mean(dim=0).tolist() == pytest.approx([p] * 4, abs=0.006)
    assert (dropped.T.corrcoef() - torch.eye(4)).abs().max() < 0.015
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - p)], rel=1e-3) and x.grad.equal(y)
    assert not dropout(x).equal(y)
    torch.manual_seed(0)
    assert dropout(x).equal(y) and dropout.eval()(x).equal(x) and dropout.train()(x[:3, :3]).shape == (3, 3)


def test_dropout_in_bf16_drops_the_same_values_and_an_encoder_gets_it_with_its_own_rates():
    network = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Sequential(torch.nn.Dropout(0.3)))
    kernels.use_quick_dropout(network)
    assert [(type(own), own.p) for own in (network[0], network[1][0])] == [(kernels.Dropout, p) for p in (0.1, 0.3)]
    found = []
    for dtype in (torch.float32, torch.bfloat16):
        torch.manual_seed(0)
        found.append(network(torch.ones(100_000, dtype=dtype)))
    assert found[1].dtype == torch.bfloat16 and (found[0] == 0).equal(found[1] == 0)
