"""The configuration of CapsVL. Its defaults are the paper's model, and the paper's ablations are fields."""

from typing import Literal

from huggingface_hub.dataclasses import strict
from transformers import AutoConfig, PreTrainedConfig


@strict
class CapsVLConfig(PreTrainedConfig):
    """
    Args:
        grounding: `attention` is the paper's model, with a visual token for each cell. With `evidence` there is
            one for each of the `num_regions` weightiest words, read from the region that its evidence finds.
        word_vector_size, evidence_size: for `evidence`, the width of the frozen word vectors, and of the space
            where words meet cells.
        place_tokens: for `evidence`, the tokens by which phrases such as "on the left" are read, from
            `capsvl.places.place_tokens`. The scripts fill it in for a new model. With `{}` or none, none is read.
        num_hidden_layers: layers in each of the two encoders.
        num_cross_layers: co-attention layers.
        use_co_attention: false in the first stage of pretraining, which pools straight from the encoders.
        visual_feature_size: channels of the frozen backbone's grid.
        grid_size: rows and columns of the learned positions, which are interpolated for any other grid.
        feature_source: the backbone that the model learned from. Training and evaluation refuse any other.
        stem_kernel_size: for `attention`; a region has no neighbours.
        num_capsules: the paper's C, in both capsule layers.
        pose_size: the side of a capsule's pose matrix.
        use_capsules: if false, the stem's cells feed the first visual layer, unmasked.
        residual_capsules: whether selected capsules are also added to the input of each later visual layer.
        visual_norm_first: normalise before each visual block, as ViT does, not after it, as BERT does.
    """

    model_type = "capsvl"

    grounding: Literal["attention", "evidence"] = "attention"
    word_vector_size: int = 256
    evidence_size: int = 128
    num_regions: int = 4
    place_tokens: dict[str, list[int]] | None = None

    vocab_size: int = 30522
    pad_token_id: int | None = 0
    max_position_embeddings: int = 512

    hidden_size: int = 768
    num_hidden_layers: int = 5
    num_cross_layers: int = 2
    use_co_attention: bool = True
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_dropout_prob: float | int = 0.1
    attention_probs_dropout_prob: float | int = 0.1
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12

    visual_feature_size: int = 2048
    grid_size: list[int] | tuple[int, int] = (7, 7)
    feature_source: str | None = None
    stem_kernel_size: int = 3

    num_capsules: int = 16
    pose_size: int = 4
    routing_iterations: int = 3
    use_capsules: bool = True
    residual_capsules: bool = True
    visual_norm_first: bool = False

    @property
    def readouts(self) -> tuple[str, ...]:
        return ("evidence",) * (self.grounding == "evidence") + ("attention", "heads", "gradcam")

    def validate_sizes(self) -> None:
        for name in ("num_hidden_layers", "num_attention_heads", "num_capsules", "pose_size", "routing_iterations"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1")
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(f"hidden_size {self.hidden_size} is not a multiple of num_attention_heads")


AutoConfig.register(CapsVLConfig.model_type, CapsVLConfig, exist_ok=True)
