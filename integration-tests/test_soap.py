"""pytorch-optimizer's SOAP, unmodified, trains on our kernels under `override`."""

from collections import Counter

import torch
from pytorch_optimizer import SOAP

import registry

STEPS, REFRESH_EVERY = 42, 10


def losses(device, sizes):
    """Fits a network to a random one of the same shape."""

    def network():
        first, second = torch.nn.Linear(*sizes[:2]), torch.nn.Linear(*sizes[1:])
        return torch.nn.Sequential(first, torch.nn.Tanh(), second).to(device)

    torch.manual_seed(0)
    model, inputs = network(), torch.randn(512, sizes[0]).to(device)
    targets = network()(inputs).detach()
    optimizer = SOAP(
        model.parameters(), lr=0.05 / sizes[1] ** 0.5, precondition_frequency=REFRESH_EVERY
    )
    history = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        history.append(loss.item())
    return history


def test_the_loss_falls_as_on_torch_and_float32_never_fails(device, kernel_calls):
    # The interpreter runs only what is preferred, and only small matrices in good time.
    on_gpu = device.type == "cuda"
    sizes = (96, 200, 10) if on_gpu else (3, 4, 2)
    expected = losses(device, sizes)
    assert not kernel_calls
    with registry.override(*() if on_gpu else ("eigh-jacobi", "qr-householder")):
        history = losses(device, sizes)

    # SOAP would hide a failed eigh by trying again in float64.
    assert {(call.dtype, call.succeeded) for call in kernel_calls} == {(torch.float32, True)}
    eighs = {"eigh-twostage": 3, "eigh-jacobi": 1} if on_gpu else {"eigh-jacobi": 4}
    qrs = {"qr-householder": 4 * (STEPS // REFRESH_EVERY)}
    assert Counter(call.impl for call in kernel_calls) == eighs | qrs
    # The basis of a singular statistic's null space is arbitrary, so the paths part a little.
    assert history[-1] < history[0] / 10
    assert 2 / 3 < history[-1] / expected[-1] < 3 / 2
