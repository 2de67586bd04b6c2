"""Which rows a fine-tuning run trains on, evaluates and predicts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from accelerate import PartialState
from transformers import TrainingArguments

from ..data import human_maps
from ..data.schema import Source
from ..data.sources import discover, question_files, read_references, require_split
from ..errors import InputError
from ..metrics import Reference
from .arguments import PARTS, CaptionArguments, FinetuningArguments, HumanMapArguments
from .corpus import Corpus
from .run_data import RunData
from .trained_photos import trained_photos

ONLY_CAPTIONS = ("coco_captions", "vg_regions")
WITH_CAPTIONS = (*ONLY_CAPTIONS, "lxmert", "datasets")


@dataclass
class Splits:
    """The rows for each part of the run: `train`, `set_aside`, `eval` and `predict`, as far as it has them."""

    corpora: dict[str, Corpus] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    references: dict[str, Reference] = field(default_factory=dict)
    caption_sources: list[Source] = field(default_factory=list)


def _references_of(corpus: Corpus, sources: Sequence[Source]) -> dict[str, Reference]:
    """The references of some of the sources' rows."""
    rows = [row for part in corpus.scan("id", "text") for row in part.to_pylist()]
    texts = {row["id"]: row["text"] for row in rows}
    if len(texts) < len(rows):
        raise InputError("the training sources repeat ids, so a part of them cannot be scored; pass --do_train alone")
    asking = (source for source in sources if source.format not in ONLY_CAPTIONS)
    return {i: r for source in asking for i, r in read_references(source).items() if texts.get(i) == r.question}


def read_splits(data: RunData, run: FinetuningArguments, args: TrainingArguments, layouts: Sequence[str]) -> Splits:
    """Do the parts named by `--do_train`, `--do_eval` and `--do_predict`, or without those all that the data has,
    less any that is set to false.
    """
    files = {split: Source("table", path, split) for split, path in run.tables.items()}
    files, splits = files or question_files(data.folder, layouts, required=not run.sources), Splits()
    seen = trained_photos(run.checkpoints)
    is_chosen = args.do_train or args.do_eval or args.do_predict
    may_train, may_eval, may_predict = (not is_chosen and part not in run.turned_off for part in PARTS)
    has_train = run.sources or run.train_split in files or run.train_split != "train"
    train_sources = []
    if args.do_train or (may_train and (has_train or not run.model_name_or_path)):
        train_sources = data.sources("sources") or [require_split(files, run.train_split)]
        if isinstance(run, CaptionArguments):  # captions are matched by photo, so their files need not all be here
            found = [s for s in discover(data.folder) if (s.format, s.split) == ("coco_captions", "train")]
            splits.caption_sources = [s for s in train_sources if s.format in WITH_CAPTIONS] if run.sources else found
            if not (train_sources := [s for s in train_sources if s.format not in ONLY_CAPTIONS]):
                raise InputError("--sources has no questions")
        splits.corpora["train"] = data.corpus(train_sources)
    elif not run.model_name_or_path:
        raise InputError("to evaluate or predict without training, name a checkpoint with --model_name_or_path")

    predict_split = run.predict_split or ("test-dev" if "test-dev" in files else "testdev")
    if args.do_predict or (may_predict and (run.predict_split or predict_split in files)):
        splits.sources["predict"] = require_split(files, predict_split)
    if args.do_eval or (may_eval and (train_sources or run.eval_split or "val" in files)):
        if run.eval_split or "val" in files or not train_sources:
            splits.sources["eval"] = require_split(files, run.eval_split or "val")
        else:
            train = splits.corpora["train"]
            splits.corpora["train"], apart = train.split_by_photo(len(train) / 10, last_resort=seen)
            splits.corpora["eval"] = apart.questions()
            splits.references = _references_of(splits.corpora["eval"], train_sources)
            PartialState().print("There is no val split, so a tenth of the training photos stand in for it.")
    splits.corpora |= {part: data.corpus([source]) for part, source in splits.sources.items()}
    if not splits.corpora:
        raise InputError(f"{data.folder} has no train, val or testdev questions; name a split with --eval_split")

    if "eval" in splits.sources:
        splits.references = read_references(splits.sources["eval"])
    if isinstance(run, HumanMapArguments) and splits.references:
        human_maps.attach(splits.references, run.hat_dir, run.vqa_x_dir)
        if run.only_human_maps:
            splits.references = human_maps.only_mapped(splits.references)
            splits.corpora["eval"] = splits.corpora["eval"].with_ids(splits.references)
    if train_sources:
        train = splits.corpora.pop("train")
        # Training alone still spares the photos that a later evaluation will use.
        later = [files[name] for name in (run.eval_split or "val", predict_split) if name in files]
        later = [source for source in later if source not in splits.sources.values()]
        train = data.without_evaluation_photos(train, list(splits.corpora.values()), later)
        if run.set_aside:
            train, apart = train.split_by_photo(run.set_aside * len(train) / max(len(train.questions()), 1))
            splits.corpora["set_aside"] = apart.questions()
        splits.corpora["train"] = train
    if "eval" in splits.corpora and (repeated := seen & splits.corpora["eval"].photo_names()):
        PartialState().print(f"The checkpoint has trained on {len(repeated):,} of the evaluation photos.")
    splits.corpora = {part: corpus.compact() for part, corpus in splits.corpora.items()}
    return splits
