"""Where a run's rows and features come from, and which photos it must not train on."""

from collections.abc import Sequence
from os.path import getsize
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from accelerate import PartialState

from ..data.feature_cache import FeatureCache, Features
from ..data.files import cache_root
from ..data.gqa_spatial import SpatialFeatures, SpatialIndex
from ..data.loading import load_sources
from ..data.photo_ids import PhotoFolder, file_digest
from ..data.scenes import generate_scenes
from ..data.schema import Source
from ..data.sources import source_from
from ..data.visual_genome import read_coco_ids
from ..errors import InputError, naming
from ..processing_capsvl import MAX_TOKENS, CapsVLProcessor
from .arguments import RunArguments, structured
from .corpus import Corpus


def _scenes(count: int) -> Path:
    folder = cache_root() / f"scenes-v1-{count}"
    with PartialState().local_main_process_first():
        if not (folder / "testdev_balanced_questions.json").exists():  # written last
            generate_scenes(folder, count)
    PartialState().print(f"Using generated scenes in {folder}")
    return folder


def _are_copies(paths: Sequence[str], originals: Sequence[str]) -> list[bool]:
    """Reads only the files whose size is on both sides."""
    sizes = set(map(getsize, paths)) & set(map(getsize, originals))
    digests = {file_digest(path) for path in originals if getsize(path) in sizes}
    return [getsize(path) in sizes and file_digest(path) in digests for path in paths]


class RunData:
    def __init__(self, run: RunArguments, processor: CapsVLProcessor) -> None:
        self.run, self.processor = run, processor
        self.folder = run.data_dir or (Path() if run.sources or run.tables else _scenes(run.num_scenes))
        self.locate = SpatialIndex(run.gqa_spatial_dir) if run.gqa_spatial_dir else PhotoFolder.of(self.folder)
        image_data = self.folder / (run.image_data or "image_data.json")
        self.coco_ids = read_coco_ids(image_data) if run.image_data or image_data.exists() else None

    def sources(self, option: str) -> list[Source]:
        return [source_from(fields, self.folder) for fields in structured(getattr(self.run, option), option, list)]

    def corpus(self, sources: Sequence[Source]) -> Corpus:
        with PartialState().local_main_process_first():
            corpus = Corpus.of(load_sources(sources, self.locate), self.coco_ids)
        for part in corpus.scan("id", "text"):
            for row in part.filter(pc.greater(pc.utf8_length(part["text"]), MAX_TOKENS - 2)).to_pylist():
                with naming(f"{' or '.join(str(source.file) for source in sources)}, id {row['id']!r}"):
                    self.processor.check_text(row["text"])
        return corpus

    def text_only(self, sources: Sequence[Source]) -> Corpus:
        """A corpus whose photos may be absent."""
        with PartialState().local_main_process_first():
            return Corpus.of(load_sources(sources, str), self.coco_ids)

    def without_evaluation_photos(self, train: Corpus, evaluated: Sequence[Corpus], others: Sequence[Source]) -> Corpus:
        """Drop every training row whose photo is evaluated, under whichever id it goes by."""
        if self.run.keep_evaluation_photos:
            return train
        held = set().union(*(corpus.photo_names() for corpus in evaluated))
        if others := [*others, *self.sources("held_out")]:
            held |= self.text_only(others).photo_names()
        ours, theirs = ({name.split(":")[0] for name in names} for names in (train.photo_names(), held))
        if self.coco_ids is None and (("coco" in ours and "vg" in theirs) or ("vg" in ours and "coco" in theirs)):
            raise InputError(
                "these sources name photos by both COCO's ids and Visual Genome's, so evaluation photos could slip "
                f"into training; put Visual Genome's image_data.json in {self.folder}, or name it with --image_data"
            )
        leaked = train.is_on(held)
        if evaluated and isinstance(self.locate, PhotoFolder):  # a copy under another name is the same photo too
            files = [corpus.images[i] for corpus in evaluated for i in corpus.image_numbers()]
            leaked |= np.array(_are_copies(train.images, files))[train.image_of[train.rows]]
        photos = len(train.where(leaked).photo_names())
        PartialState().print(f"Removed {leaked.sum():,} training rows on {photos:,} evaluation photos.")
        if leaked.all():
            raise InputError("every training photo is also an evaluation photo")
        return train.where(~leaked)

    def features(self, corpus: Corpus) -> Features:
        if isinstance(self.locate, SpatialIndex):
            return SpatialFeatures(self.locate, corpus.images)
        return FeatureCache(self.processor.image_processor, corpus.images)
