"""A model's twin for inference, with its large layers at a lower precision. The model itself is left as it is."""

import copy
from itertools import chain
from typing import Any

import torch
from torch import nn

from .layers import Layer
from .packed_layers import can_pack, pack, pack_all


def twin(model: Any, dtype: torch.dtype, int8: bool) -> Any:
    """Run it under autocast to `dtype`, which then has no large weights to cast at each call."""
    shared = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    fast = copy.deepcopy(model, shared)
    if model.device.type == "cpu" and model._supports_sdpa:  # at these lengths, plain products beat the fused kernel
        fast.set_attn_implementation("eager")
    layers = [module for module in fast.modules() if isinstance(module, Layer)]
    for module in fast.modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            for name, value in module.named_parameters():
                layout = torch.channels_last if value.ndim == 4 else torch.preserve_format
                setattr(module, name, nn.Parameter(value.detach().to(dtype, memory_format=layout), requires_grad=False))
    if layers and can_pack(model.device, dtype):
        pack(fast.capsvl.photo_encoder, "stem")
        pack_all(nn.ModuleList(layers), int8)
    return fast
