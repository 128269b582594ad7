import pytest
import torch
import transformers

from rsc_dist.models import attention
from tests.support.weights import NARROW


@pytest.mark.parametrize("training", [True, False])
def test_attention_by_heads_is_as_near_to_float64_as_the_fused_kernel(training, monkeypatch):
    torch.manual_seed(0)
    config = transformers.ASTConfig(**NARROW, max_length=60, initializer_range=0.2)
    net, features, direction = transformers.ASTModel(config).train(training), torch.randn(3, 60, 128), torch.randn(32)

    def output_and_gradient(dtype):
        net.to(dtype).zero_grad()
        with torch.autocast("cpu", torch.bfloat16):  # which leaves float64 alone
            output = net(features.to(dtype)).last_hidden_state
        (output * direction).sum().backward()
        return output.double(), torch.cat([parameter.grad.flatten() for parameter in net.parameters()]).double()

    exact, fused = output_and_gradient(torch.float64), output_and_gradient(torch.float32)
    calls, attend = [], attention._attend
    monkeypatch.setattr(attention, "_attend", lambda *parts: calls.append(1) or attend(*parts))
    attention.use_in(net)
    for truth, theirs, ours in zip(exact, fused, output_and_gradient(torch.float32), strict=True):
        assert (ours - truth).norm() < 1.5 * (theirs - truth).norm() < 0.1 * truth.norm()
    assert bool(calls) == training
