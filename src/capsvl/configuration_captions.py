"""The configuration of the caption model. Its defaults are the paper's, and the paper's ablations are fields."""

from typing import Literal

from huggingface_hub.dataclasses import strict
from transformers import AutoConfig, PreTrainedConfig


@strict
class CaptionVQAConfig(PreTrainedConfig):
    """
    Args:
        captions: with `relevant` the captioner reads the features that the question attends to, and with `agnostic`
            the whole photo. With `none` the model is Up-Down alone.
        adjust_attention: whether the captions reweigh the cells (the paper's CAA).
        choose_caption: learn only from the human caption whose gradient agrees best with the answer's, not from all.
            It applies to `relevant` captions.
        agreement_threshold: the paper's xi. If no caption's agreement exceeds it, none is learned from.
        caption_loss_weight: beside the answers' loss.
        shortcuts: not in the paper. The question's words also skip its GRU, and the cells skip the language LSTM, so a
            small data set teaches much more in few steps.
        steering: not in the paper. Unless its answer is "no" or "0", a `relevant` model rewrites its greedy caption,
            adding this to the log-probability of each thing that the question names, until it has named it.
        num_captions, max_caption_tokens: how many captions the model writes and reads, and their greatest length.
        decoding: how it writes them when it is given none. See `CaptionVQAModel.write_captions`.
        caption_vocab_size: how many of the tokenizer's tokens the captioner knows.
        grid_size: features are averaged to this many rows and columns, each cell standing in for a detected object.
        num_members: more than 1 in an ensemble.
    """

    model_type = "capsvl-captions"

    captions: Literal["relevant", "agnostic", "none"] = "relevant"
    adjust_attention: bool = True
    choose_caption: bool = True
    agreement_threshold: float | int = 0.0
    caption_loss_weight: float | int = 1.0
    shortcuts: bool = False
    steering: float | int = 0.0
    num_captions: int = 5
    max_caption_tokens: int = 20
    decoding: Literal["mixed", "greedy", "sample", "beam"] = "mixed"

    vocab_size: int = 30522
    pad_token_id: int = 0
    unk_token_id: int = 100
    bos_token_id: int = 101
    eos_token_id: int = 102
    caption_vocab_size: int = 10000

    word_vector_size: int = 300
    hidden_size: int = 1280
    reader_size: int = 1280
    captioner_size: int = 512
    hidden_dropout_prob: float | int = 0.2

    visual_feature_size: int = 2048
    grid_size: list[int] | tuple[int, int] = (7, 7)
    feature_source: str | None = None

    num_members: int = 1
    problem_type: str | None = "multi_label_classification"

    @property
    def readouts(self) -> tuple[str, ...]:
        return ("attention",)

    def validate_sizes(self) -> None:
        for name in ("num_captions", "max_caption_tokens", "num_members"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1")


AutoConfig.register(CaptionVQAConfig.model_type, CaptionVQAConfig, exist_ok=True)
