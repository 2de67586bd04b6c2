import math

import numpy as np
import pytest
import torch

from capsvl import capsules
from capsvl.capsules import FINAL_INVERSE_TEMPERATURE, VARIANCE_FLOOR, CapsuleEncoder, em_routing


def plain_routing(poses, activations, transforms, beta_u, beta_a, iterations):
    """Procedure 1 of Hinton, Sabour and Frosst, for one cell, a capsule at a time."""
    inputs, outputs = transforms.shape[:2]
    votes = np.array([[(poses[i] @ transforms[i, j]).ravel() for j in range(outputs)] for i in range(inputs)])
    assignments = np.full((inputs, outputs), 1 / outputs)
    for step in range(1, iterations + 1):
        result, evidence = [], np.zeros((inputs, outputs))
        for j in range(outputs):
            r = assignments[:, j] * activations
            mean = sum(r[i] * votes[i, j] for i in range(inputs)) / r.sum()
            variance = sum(r[i] * (votes[i, j] - mean) ** 2 for i in range(inputs)) / r.sum() + VARIANCE_FLOOR
            cost = (beta_u[j] + np.log(np.sqrt(variance))) * r.sum()
            activation = 1 / (1 + math.exp(-FINAL_INVERSE_TEMPERATURE * step / iterations * (beta_a[j] - cost.sum())))
            result.append([*mean, activation])
            for i in range(inputs):
                density = np.exp(-((votes[i, j] - mean) ** 2) / (2 * variance)) / np.sqrt(2 * math.pi * variance)
                evidence[i, j] = activation * density.prod()
        assignments = evidence / evidence.sum(axis=1, keepdims=True)
    return result


def make_encoder(iterations=3):
    torch.manual_seed(0)
    encoder = CapsuleEncoder(12, num_capsules=5, pose_size=2, iterations=iterations)
    for parameter in (encoder.transforms, encoder.beta_u, encoder.beta_a):
        torch.nn.init.normal_(parameter, std=0.5)
    return encoder.requires_grad_(False)


@pytest.mark.parametrize("iterations", [1, 2, 3])
def test_routing_matches_the_plain_algorithm(iterations):
    encoder, cells = make_encoder(iterations), torch.randn(2, 3, 12)
    parameters = [p.double().numpy() for p in (encoder.transforms, encoder.beta_u, encoder.beta_a)]
    for cell, routed in zip(cells.flatten(0, 1), encoder(cells).flatten(0, 1), strict=True):
        primary = encoder.primary(cell).double().view(5, 5)
        expected = plain_routing(
            primary[:, :4].view(5, 2, 2).numpy(), primary[:, 4].sigmoid().numpy(), *parameters, iterations
        )
        np.testing.assert_allclose(routed, expected, atol=2e-3)


def test_input_activations_matter_and_output_activations_vary():
    torch.manual_seed(0)
    votes, activations, zeros = 0.3 * torch.randn(16, 16, 16, 50), torch.rand(16, 50), torch.zeros(16)
    poses, outputs = em_routing(votes, activations, zeros, zeros, 3)
    assert outputs.std(dim=1).min() > 0.02
    assert (em_routing(votes, activations / 2, zeros, zeros, 3)[1] - outputs).abs().mean() > 0.02
    # A silent capsule's votes change nothing.
    activations[0] = 0
    poses = em_routing(votes, activations, zeros, zeros, 3)[0]
    votes[0] += 1
    torch.testing.assert_close(em_routing(votes, activations, zeros, zeros, 3)[0], poses)


def test_routing_in_parts_changes_nothing(monkeypatch):
    encoder, cells = make_encoder(), torch.randn(3, 49, 12)
    whole = encoder(cells)
    monkeypatch.setattr(capsules, "VOTES_AT_ONCE", 1)
    torch.testing.assert_close(encoder(cells), whole, atol=1e-4, rtol=1e-4)
