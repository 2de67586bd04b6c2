"""Start the encoders from the last layers of BERT and ViT."""

from collections.abc import Mapping, Sequence

import torch
from torch import nn
from transformers import AutoModel, PreTrainedModel

from ..errors import InputError
from ..modeling_capsvl import CapsVLModel

OURS = ("query", "key", "value", "attention_output", "attention_norm", "expand", "contract", "output_norm")
BERT = (
    *("attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"),
    *("attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"),
)
VIT = (
    *("attention.q_proj", "attention.k_proj", "attention.v_proj", "attention.o_proj"),
    *("layernorm_before", "mlp.fc1", "mlp.fc2", "layernorm_after"),
)


def _load(name: str, model_type: str, ours: CapsVLModel, fields: Sequence[str] = ()) -> PreTrainedModel:
    source = AutoModel.from_pretrained(name, use_safetensors=True, dtype=torch.float32)
    wanted: Mapping[str, object] = {"model_type": model_type, "hidden_act": "gelu"} | {
        field: getattr(ours.config, field)
        for field in ("hidden_size", "num_attention_heads", "intermediate_size", "layer_norm_eps", *fields)
    }
    for field, value in wanted.items():
        if getattr(source.config, field, None) != value:
            raise InputError(f"{name} has {field}={getattr(source.config, field, None)}, and this model needs {value}")
    if source.config.num_hidden_layers < ours.config.num_hidden_layers:
        raise InputError(f"{name} has fewer than {ours.config.num_hidden_layers} layers")
    return source


def _copy_layers(ours: nn.ModuleList, theirs: nn.ModuleList, names: Sequence[str]) -> None:
    for layer, original in zip(ours, theirs[-len(ours) :], strict=True):
        for our_name, their_name in zip(OURS, names, strict=True):
            for kind, parameter in layer.get_submodule(our_name).named_parameters():
                parameter.copy_(original.get_parameter(f"{their_name}.{kind}"))


@torch.no_grad()
def start_text_from_bert(model: CapsVLModel, name: str) -> None:
    if model.config.grounding != "attention":
        raise InputError("BERT's layers need its embeddings, so --text_init needs --config '{grounding: attention}'")
    bert, text = _load(name, "bert", model, ["vocab_size", "max_position_embeddings"]), model.text_encoder
    embeddings = bert.embeddings
    text.words.load_state_dict(embeddings.word_embeddings.state_dict())
    # We have one segment, so its embedding folds into the positions.
    text.positions.weight.copy_(embeddings.position_embeddings.weight + embeddings.token_type_embeddings.weight[0])
    text.norm.load_state_dict(embeddings.LayerNorm.state_dict())
    _copy_layers(text.layers, bert.encoder.layer, BERT)


@torch.no_grad()
def start_visual_from_vit(model: CapsVLModel, name: str) -> None:
    if not model.config.visual_norm_first:
        raise InputError("ViT's layers normalise first, so the configuration needs visual_norm_first")
    vit = _load(name, "vit", model)
    _copy_layers(model.visual_encoder.layers, vit.layers, VIT)
    model.visual_encoder.norm.load_state_dict(vit.layernorm.state_dict())
