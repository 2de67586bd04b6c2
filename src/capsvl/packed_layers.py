"""Layers for inference in bfloat16 or int8 on a CPU, with their weights laid out for oneDNN once, not at every call.

They use the operators that `torch.compile` does for frozen weights. They have no gradient, and cannot be saved.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

OPERATORS = (
    *("_is_mkldnn_bf16_supported", "_linear_pointwise", "_convolution_pointwise"),
    *("_reorder_linear_weight", "_reorder_convolution_weight"),
)
USUAL_ROWS = 256  # a hint: any number of rows works
# A layer and the activation straight after it, as our layers and transformers' ResNet and DINOv2 name them.
ACTIVATION_AFTER = {"expand": "activation", "fc1": "activation_fn", "convolution": "activation"}
ACTIVATIONS: dict[str, Any] = {
    "GELU": ("gelu", [], "none"),
    "GELUActivation": ("gelu", [], "none"),
    "ReLU": ("relu", [], ""),
}


Activation = tuple[str, list, str]
NO_ACTIVATION: Activation = ("none", [], "")


class PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, activation: Activation) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach().bfloat16(), USUAL_ROWS)
        self.bias, self.activation = None if layer.bias is None else layer.bias.detach().bfloat16(), activation

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs.bfloat16(), self.packed, self.bias, *self.activation)


class PackedConvolution(nn.Module):
    def __init__(self, layer: nn.Conv2d, activation: Activation) -> None:
        super().__init__()
        padding = [side // 2 for side in layer.kernel_size] if layer.padding == "same" else layer.padding
        self.geometry = (padding, layer.stride, layer.dilation, layer.groups)
        self.weight = layer.weight.detach().bfloat16()
        self.packed: dict[torch.Size, Tensor] = {}
        self.bias, self.activation = None if layer.bias is None else layer.bias.detach().bfloat16(), activation

    def forward(self, inputs: Tensor) -> Tensor:
        inputs, sides = inputs.to(torch.bfloat16, memory_format=torch.channels_last), inputs.shape[2:]
        if (packed := self.packed.get(sides)) is None:  # the layout depends on them, and a wrong one is very slow
            packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, inputs.shape)
            self.packed = {sides: packed}
        return torch.ops.mkldnn._convolution_pointwise(inputs, packed, self.bias, *self.geometry, *self.activation)


def _to_int8(values: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers, and a scale for each row."""
    largest = values.amax(-1, keepdim=True).maximum(-values.amin(-1, keepdim=True))  # faster than taking abs
    scales = largest.clamp_(min=1e-12) / 126  # 127 could round up past the end
    return (values / scales).round_().to(torch.int8), scales


class Int8Linear(nn.Module):
    """Each token has its own scale, so a result does not depend on the rest of its batch."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight, scales = _to_int8(layer.weight.detach().float())
        packed = torch.ops.onednn.qlinear_prepack(weight, [USUAL_ROWS, layer.in_features])
        self.weights = (packed, scales[:, 0], torch.zeros(len(weight), dtype=torch.long))
        self.bias = (torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()).bfloat16()

    def forward(self, inputs: Tensor) -> Tensor:
        whole, scales = _to_int8(inputs)
        unsigned = whole.view(torch.uint8).bitwise_xor_(128)  # plus 128, as the fastest instructions need
        outputs = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, *self.weights, None, 1.0, 0, torch.bfloat16, *NO_ACTIVATION
        )
        return torch.addcmul(self.bias, outputs, scales.bfloat16(), out=outputs)


def can_pack(device: torch.device, dtype: torch.dtype) -> bool:
    usable = device.type == "cpu" and dtype == torch.bfloat16 and torch.backends.mkldnn.is_available()
    exist = usable and all(hasattr(torch.ops.mkldnn, name) for name in OPERATORS)  # they are not public
    return exist and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def pack(parent: Any, name: str) -> None:
    """Replace one layer, taking in the batch normalisation and the activation that follow it."""
    layer = getattr(parent, name)
    if isinstance(layer, nn.Conv2d) and layer.padding == "same" and not all(side % 2 for side in layer.kernel_size):
        return  # it pads its two sides unequally
    if name == "convolution":
        layer, parent.normalization = fuse_conv_bn_eval(layer, parent.normalization), nn.Identity()
    after = ACTIVATION_AFTER.get(name, "")
    if activation := ACTIVATIONS.get(type(getattr(parent, after, None)).__name__):
        setattr(parent, after, nn.Identity())
    kind: Any = PackedLinear if isinstance(layer, nn.Linear) else PackedConvolution
    setattr(parent, name, kind(layer, activation or NO_ACTIVATION))


def pack_all(module: nn.Module, int8: bool = False) -> None:
    """Pack the linear layers, and a ResNet's convolutions."""
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear and int8:
                setattr(parent, name, Int8Linear(child))
            elif type(child) is nn.Linear or name == "convolution":
                pack(parent, name)


def photo_attention(
    _: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, scaling: float, **__: Any
) -> tuple[Tensor, None]:
    """For a backbone in bfloat16 on a CPU, where plain products are faster than the fused kernel.

    One photo's scores stay in the cache. Centring the keys changes no weight, and keeps the scores small enough
    for bfloat16.
    """
    photos = zip(query * scaling, key - key.mean(2, keepdim=True), value, strict=True)
    return torch.stack([((q @ k.mT).softmax(-1) @ v).transpose(0, 1) for q, k, v in photos]), None
