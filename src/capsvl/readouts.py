"""Ways to read a map out of a model. The `readout` option, wherever it appears, is one of these names."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:  # the command line lists the names, and must not wait for torch
    from torch import Tensor

READOUTS = {
    "evidence": "the word evidence that the answer was read from, for a model that has it",
    "attention": "the last text-to-image attention, averaged over heads",
    "heads": "the same, with a map for each head",
    "gradcam": "that attention times the positive gradient of the answer",
}


def grad_cam(attention: "Tensor", score: "Tensor") -> "Tensor":
    """Attention times the positive part of the summed score's gradient, averaged over the heads (axis 1)."""
    import torch

    (gradient,) = torch.autograd.grad(score.sum(), attention)
    return (attention.detach().float() * gradient.float().clamp(min=0)).mean(1)


def check_readout(readout: str | None, config: Any) -> None:
    if readout not in (None, *config.readouts):
        raise InputError(f"this model has no readout {readout!r}; choose from {', '.join(config.readouts)}")


def read_out(model: Any, inputs: Mapping[str, "Tensor"], readout: str | None, **options: Any) -> tuple[Any, "Tensor"]:
    """Run the model once, and return its output and the maps. `None` means the model's own map."""
    import torch

    check_readout(readout, model.config)
    if readout == "gradcam":
        with torch.inference_mode(False), torch.enable_grad():
            inputs = {name: tensor.clone() for name, tensor in inputs.items()}
            inputs["visual_features"].requires_grad_()  # so that a frozen model records a graph too
            output = model(**inputs, output_grounding=True, **options)
            cells = grad_cam(output.cross_attention, output.logits.amax(-1))[:, 0, 1:]
        if output.region_weights is not None:
            cells = cells[:, None] @ output.region_weights.flatten(2)
        return output, cells.float().view_as(output.grounding)
    with torch.no_grad():
        output = model(**inputs, output_grounding=True, **options)
    if readout in ("attention", "heads") and "head_grounding" in output:
        return output, output.head_grounding if readout == "heads" else output.head_grounding.mean(1)
    return output, output.grounding
