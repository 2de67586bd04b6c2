"""Matrix capsules with EM routing (Hinton, Sabour and Frosst, 2018), routed within each cell."""

import torch
from torch import Tensor, nn

VARIANCE_FLOOR = 0.01
FINAL_INVERSE_TEMPERATURE = 0.1
EPSILON = 1e-6
LEAST_ASSIGNMENT = 1e-14  # smaller ones lead to subnormal numbers, which slow a CPU several times over
VOTES_AT_ONCE = 2**19  # on a CPU, routing is bound by memory traffic unless its votes stay in the cache


def em_routing(
    votes: Tensor, activations: Tensor, beta_u: Tensor, beta_a: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """Fit a Gaussian for each output capsule to the votes that agree on it.

    The inverse temperature rises linearly over the iterations. Gradients pass through the last one only.
    Cells come last, so that every sum adds whole contiguous rows.

    Args:
        votes: `(inputs, outputs, pose, cells)`
        activations: `(inputs, cells)`
        beta_u, beta_a: `(outputs,)`

    Returns:
        Poses `(outputs, pose, cells)` and activations `(outputs, cells)`.
    """

    def maximise(votes: Tensor, weights: Tensor, step: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        claimed = weights.sum(0)
        share = (weights / (claimed + EPSILON))[:, :, None]
        mean = (share * votes).sum(0)
        squared = (votes - mean).square()
        variance = (share * squared).sum(0) + VARIANCE_FLOOR
        cost = (beta_u[:, None, None] + 0.5 * variance.log()).sum(1) * claimed
        return mean, variance, squared, FINAL_INVERSE_TEMPERATURE * step / iterations * (beta_a[:, None] - cost)

    inputs, outputs, _, cells = votes.shape
    assignments = votes.new_full((inputs, outputs, cells), 1 / outputs)
    with torch.no_grad():
        for step in range(1, iterations):
            _, variance, squared, logit = maximise(votes, assignments * activations[:, None], step)
            log_density = -0.5 * ((squared / variance).sum(2) + variance.log().sum(1))
            assignments = (nn.functional.logsigmoid(logit) + log_density).softmax(1).clamp(min=LEAST_ASSIGNMENT)
    mean, _, _, logit = maximise(votes, assignments * activations[:, None], iterations)
    return mean, logit.sigmoid()


class CapsuleEncoder(nn.Module):
    """Turns each cell into primary capsules, and routes them to as many output capsules."""

    def __init__(self, hidden_size: int, num_capsules: int, pose_size: int, iterations: int) -> None:
        super().__init__()
        self.iterations = iterations
        self.primary = nn.Linear(hidden_size, num_capsules * (pose_size**2 + 1))
        self.transforms = nn.Parameter(torch.empty(num_capsules, num_capsules, pose_size, pose_size))
        self.beta_u = nn.Parameter(torch.empty(num_capsules))
        self.beta_a = nn.Parameter(torch.empty(num_capsules))

    def forward(self, cells: Tensor) -> Tensor:
        """`(photos, cells, hidden)` to `(photos, cells, capsules, pose + 1)`, the activation last."""
        primary = self.primary(cells).flatten(0, 1)
        count, _, side, _ = self.transforms.shape
        at_once = max(VOTES_AT_ONCE // (count * side) ** 2, 64) if primary.is_cpu else len(primary)
        with torch.autocast(primary.device.type, enabled=False):
            routed = torch.cat([self._route(part) for part in primary.float().split(at_once)])
        return routed.unflatten(0, cells.shape[:2]).to(primary.dtype)

    def _route(self, primary: Tensor) -> Tensor:
        count, _, side, _ = self.transforms.shape
        primary = primary.T.unflatten(0, (count, -1))
        poses = primary[:, :-1].unflatten(1, (side, side))
        # A vote is pose @ transform. One product for each input capsule gives them all, transposed.
        votes = self.transforms.float().mT.flatten(1, 2) @ poses.transpose(1, 2).flatten(2)
        poses, activations = em_routing(
            votes.view(count, count, side * side, -1),
            primary[:, -1].sigmoid().contiguous(),
            self.beta_u.float(),
            self.beta_a.float(),
            self.iterations,
        )
        poses = poses.unflatten(1, (side, side)).transpose(1, 2).flatten(1, 2)
        return torch.cat([poses, activations[:, None]], dim=1).permute(2, 0, 1)
