"""BLIP-VQA, as the peer in our tables and as the teacher of the starter checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoProcessor, BlipForQuestionAnswering

from .readouts import grad_cam

BLIP_NAME = "Salesforce/blip-vqa-base"


@dataclass
class BlipAnswer:
    """A greedy answer. `score` is its probability; `first_words` are the likeliest ways to begin it."""

    text: str
    score: float
    first_words: dict[str, float]
    token_ids: list[int]


def _mask_padding(_: torch.nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """Transformers hands BLIP's cross-attention its mask under a name that it ignores, so padding changes answers."""
    return args, {"encoder_attention_mask": kwargs["attention_mask"], **kwargs}


class Blip:
    """Answers many questions about a photo, computing the photo's keys and values once."""

    def __init__(
        self,
        name: str = BLIP_NAME,
        size: int = 384,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        self.processor = AutoProcessor.from_pretrained(name)
        self.model = BlipForQuestionAnswering.from_pretrained(name, dtype=dtype, use_safetensors=True)
        self.model.to(device).eval().requires_grad_(False)
        self.size = size
        for layer in self.model.text_decoder.bert.encoder.layer:
            layer.crossattention.self.register_forward_pre_hook(_mask_padding, with_kwargs=True)

    def encode_photos(self, photos: Sequence[Image.Image]) -> torch.Tensor:
        """Return `(photos, 1 + patches, hidden)`."""
        size = {"height": self.size, "width": self.size}
        pixels = self.processor.image_processor(list(photos), size=size, return_tensors="pt").pixel_values
        return self.model.vision_model(pixels.to(self.model.device), interpolate_pos_encoding=True)[0]

    def encode_questions(self, photo: torch.Tensor, questions: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the states and the padding mask of questions about one encoded photo."""
        text = self.processor.tokenizer(list(questions), padding=True, return_tensors="pt").to(self.model.device)
        # A batch of one photo broadcasts over the questions inside the cross-attention.
        states = self.model.text_encoder(
            input_ids=text.input_ids, attention_mask=text.attention_mask, encoder_hidden_states=photo[None]
        )[0]
        return states, text.attention_mask

    @torch.no_grad()
    def decode(self, states: torch.Tensor, mask: torch.Tensor, max_tokens: int = 8) -> list[BlipAnswer]:
        """Answer encoded questions greedily."""
        tokenizer, config = self.processor.tokenizer, self.model.config.text_config
        output = self.model.text_decoder.generate(
            input_ids=mask.new_full((len(states), 1), config.bos_token_id),
            eos_token_id=config.sep_token_id,
            pad_token_id=config.pad_token_id,
            encoder_hidden_states=states,
            encoder_attention_mask=mask,
            max_new_tokens=max_tokens,
            output_logits=True,
            return_dict_in_generate=True,
        )
        tokens = output.sequences[:, 1:]
        probabilities = torch.stack(output.logits, 1).float().softmax(-1)
        chosen = probabilities.gather(2, tokens[..., None])[..., 0].masked_fill(tokens == config.pad_token_id, 1)
        top = probabilities[:, 0].topk(4)
        return [
            BlipAnswer(
                text=tokenizer.decode(ids, skip_special_tokens=True),
                score=score,
                first_words=dict(zip(tokenizer.convert_ids_to_tokens(first), weights, strict=True)),
                token_ids=[i for i in ids if i != config.pad_token_id],
            )
            for ids, score, first, weights in zip(
                tokens.tolist(), chosen.prod(1).tolist(), top.indices.tolist(), top.values.tolist(), strict=True
            )
        ]

    def answer_with_grad_cam(
        self, photo: torch.Tensor, questions: Sequence[str], layer: int = 8
    ) -> tuple[list[BlipAnswer], torch.Tensor]:
        """Answer, and map each answer's log-probability through one layer's question-to-photo attention.

        The maps, `(questions, rows, columns)`, are summed over the question's tokens.
        """
        captured = []

        def track(_: torch.nn.Module, args: tuple) -> None:
            captured.append(args[0].requires_grad_())  # the graph starts here, so earlier layers cost no backward pass

        # The attention passes through its dropout on the way to the values.
        dropout = self.model.text_encoder.encoder.layer[layer].crossattention.self.dropout
        with torch.enable_grad(), dropout.register_forward_pre_hook(track):
            states, mask = self.encode_questions(photo, questions)
            answers = self.decode(states.detach(), mask)
            config = self.model.config.text_config
            tokens = [mask.new_tensor([config.bos_token_id, *answer.token_ids]) for answer in answers]
            ids = pad_sequence(tokens, batch_first=True, padding_value=config.pad_token_id)
            logits = self.model.text_decoder(
                input_ids=ids[:, :-1], encoder_hidden_states=states, encoder_attention_mask=mask, use_cache=False
            ).logits
            loss = torch.nn.functional.cross_entropy(
                logits.float().flatten(0, 1), ids[:, 1:].flatten(), ignore_index=config.pad_token_id, reduction="sum"
            )
            cells = (grad_cam(captured[0], -loss)[..., 1:] * mask[..., None]).sum(1)
        return answers, cells.unflatten(1, (round(cells.shape[1] ** 0.5), -1))
