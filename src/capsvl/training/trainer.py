"""Trainer, with batches grouped by photo, a log of each loss, exact validation, and checkpoints that survive a kill."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from transformers import Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import sort_checkpoints

from ..data.files import write_json
from ..modeling_capsvl import IGNORE
from .batches import AnswerBatches, PhotoGroupedSampler, whole_batch

COMPLETE = "complete"
COUNTED_LABELS = {"words": "word_labels", "answers": "labels"}


class _Bookkeeping(TrainerCallback):
    def __init__(self, sampler: PhotoGroupedSampler) -> None:
        self.sampler = sampler

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.sampler.epoch = int(state.epoch or 0)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Mark a checkpoint once every process has written its part."""
        PartialState().wait_for_everyone()
        if args.should_save:
            Path(args.output_dir, f"checkpoint-{state.global_step}", COMPLETE).touch()


def _task_totals(batch: dict[str, Any], output: Any) -> Iterator[tuple[str, list[float]]]:
    """For each task: its summed loss, its summed credit, and how many items it has."""
    if "word_labels" not in batch:
        labels, guesses = batch["labels"], output.logits.argmax(-1)
        credit = labels.gather(1, guesses[:, None]) if labels.ndim == 2 else guesses == labels
        yield "answers", [output.losses["answers"].item() * len(labels), credit.sum().item(), len(labels)]
        return
    for name, logits, labels in (
        ("words", output.word_logits, batch["word_labels"][batch["word_labels"] != IGNORE]),
        ("matching", output.matching_logits, batch["matching_labels"]),
        ("answers", output.logits, batch["labels"]),
    ):
        count = (labels != IGNORE).sum().item()
        yield name, [output.losses[name].item() * count, (logits.argmax(-1) == labels).sum().item(), count]


class CapsVLTrainer(Trainer):
    def __init__(
        self,
        model: Any,
        args: TrainingArguments,
        train: AnswerBatches,
        validation: AnswerBatches | None,
        questions_per_photo: int,
        optimizer: type[torch.optim.Optimizer] | None = None,
    ) -> None:
        if args.save_total_limit:  # the one before must outlive the writing of the next
            args.save_total_limit = max(args.save_total_limit, 2)
        if args.use_cpu and model._supports_sdpa:  # on a CPU, plain products train faster than the fused kernel
            model.set_attn_implementation("eager")
        step_size = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        self.sampler = PhotoGroupedSampler(train.image_of, questions_per_photo, step_size, args.seed)
        self.recent_losses: dict[str, list[torch.Tensor]] = defaultdict(list)
        super().__init__(
            model,
            args,
            data_collator=whole_batch,
            train_dataset=train,
            eval_dataset=validation,
            processing_class=train.processor,
            callbacks=[_Bookkeeping(self.sampler)],
            optimizer_cls_and_kwargs=optimizer and (optimizer, {"lr": args.learning_rate}),
        )

    def train_or_resume(self) -> None:
        """Carry on from the newest whole checkpoint, if there is one."""
        folder = Path(self.args.output_dir)
        checkpoints = [Path(path) for path in sort_checkpoints(str(folder))]
        whole = [path for path in checkpoints if (path / COMPLETE).exists()]
        self.accelerator.wait_for_everyone()
        for path in set(checkpoints) - set(whole) if self.args.should_save else []:
            shutil.rmtree(path)
        self.accelerator.wait_for_everyone()
        start = self.args.resume_from_checkpoint or (str(whole[-1]) if whole else None)
        if start:
            self.accelerator.print(f"Resuming from {start}")
            config: Any = getattr(self.model, "config", None)
            if hasattr(config, "place_tokens"):  # a run reads questions as it began to, whatever the release
                config.place_tokens = config.get_config_dict(start)[0].get("place_tokens")
        self.train(resume_from_checkpoint=start)
        self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        if self.args.should_save:
            write_json(folder / "log_history.json", self.state.log_history)

    def _get_train_sampler(self, train_dataset: Any = None) -> PhotoGroupedSampler:
        return self.sampler

    def floating_point_ops(self, inputs: Any) -> int:
        """Trainer's estimate suits only text models, and walks every parameter at each step."""
        return 0

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: torch.device) -> tuple[list, Any]:
        """Count masked words and answers over the whole step, so that splitting it does not change the loss."""
        batches, items = super().get_batch_samples(epoch_iterator, num_batches, device)
        if batches and "word_labels" in batches[0]:
            counts = [[(batch[key] != IGNORE).sum() for batch in batches] for key in COUNTED_LABELS.values()]
            means = self.accelerator.reduce(torch.stack([torch.stack(c) for c in counts]).float().mean(1), "mean")
            for batch in batches:
                batch["label_counts"] = dict(zip(COUNTED_LABELS, means, strict=True))
        return batches, items

    def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False, **kwargs: Any) -> Any:
        loss, output = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
        for name, value in (output.losses or {}).items():
            self.recent_losses[name].append(value.detach())
        return (loss, output) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            for name, values in self.recent_losses.items():
                logs[f"{name}_loss"] = self.accelerator.reduce(torch.stack(values).mean(), "mean").item()
            self.recent_losses.clear()
        super().log(logs, start_time)

    @torch.no_grad()
    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        """Each task's loss and accuracy. Processes take turns at the batches, so every row counts exactly once."""
        data, args = self.eval_dataset, self.args
        order, size = np.argsort(data.image_of, kind="stable"), args.eval_batch_size
        self.model.eval()
        parts = []
        for start in range(args.process_index * size, len(order), args.world_size * size):
            batch = self._prepare_inputs(data.__getitems__(order[start : start + size].tolist()))
            parts += list(_task_totals(batch, self.model(**batch)))
        totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
        for name, values in gather_object(parts):
            totals[name] += values
        metrics = {"eval_loss": 0.0}
        for name, (loss, credit, count) in totals.items():
            if count:
                metrics |= {f"eval_{name}_loss": float(loss / count), f"eval_{name}_accuracy": float(credit / count)}
                metrics["eval_loss"] += float(loss / count)
        self.log(dict(metrics))
        self.callback_handler.on_evaluate(args, self.state, self.control, metrics)
        return metrics
