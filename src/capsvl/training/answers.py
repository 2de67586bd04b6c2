"""What the training answers alone can tell: the vocabulary, and the prior that a model must beat."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..data.files import json_items
from ..data.schema import text_of
from ..errors import InputError, naming
from ..metrics.reference import Reference
from .corpus import Corpus

PRIOR_FILE = "prior.parquet"


def _best_answers(part: pa.Table) -> pa.Table:
    part = part.filter(pc.greater(pc.list_value_length(part["answers"]), 0))
    return pa.table({"text": part["text"], "answer": pc.list_element(part["answers"], 0)})


def commonest_answers(corpus: Corpus, count: int) -> list[str]:
    counts: Counter[str] = Counter()
    for part in corpus.scan("text", "answers"):
        counts.update(_best_answers(part)["answer"].to_pylist())
    return sorted(counts, key=lambda answer: (-counts[answer], answer))[:count]


def read_vocabulary(path: Path) -> list[str]:
    answers = []
    for where, answer in json_items(path):
        with naming(where):
            answers.append(text_of(answer, "answer"))
    if len(set(answers)) < len(answers):
        raise InputError(f"{path} repeats the answer {Counter(answers).most_common(1)[0][0]!r}")
    return answers


def _keys(questions: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
    """What the prior looks up, in order: the question, its first three words, and nothing."""
    words = pc.utf8_split_whitespace(pc.utf8_trim(pc.utf8_lower(questions), " ?"))
    return [pc.binary_join(pc.list_slice(words, 0, stop), " ") for stop in (1000, 3)] + [pa.repeat("", len(words))]


def build_prior(corpus: Corpus) -> pa.Table:
    """The commonest training answer for each key. Ties go to the first answer in the alphabet."""
    groups, counts = ["level", "key", "answer"], []
    for part in map(_best_answers, corpus.scan("text", "answers")):
        for level, keys in enumerate(_keys(part["text"])):
            table = pa.table([pa.repeat(level, len(part)), keys, part["answer"]], names=groups)
            counts.append(table.group_by(groups).aggregate([([], "count_all")]))
    totals = pa.concat_tables(counts).group_by(groups).aggregate([("count_all", "sum")])
    ranked = totals.sort_by([("count_all_sum", "descending"), ("answer", "ascending")])
    firsts = ranked.group_by(["level", "key"], use_threads=False).aggregate([("answer", "first")])
    return firsts.rename_columns({"answer_first": "answer"})


def saved_prior(checkpoint: str | None) -> pa.Table | None:
    """The prior of the run that made a checkpoint, for evaluating where there are no training questions."""
    path = Path(checkpoint or "") / PRIOR_FILE
    return pq.read_table(path) if checkpoint and path.is_file() else None


def prior_answers(prior: pa.Table, references: Mapping[str, Reference]) -> dict[str, str]:
    guesses = []
    for level, keys in enumerate(_keys(pa.array([reference.question for reference in references.values()]))):
        known = prior.filter(pc.equal(prior["level"], level))
        guesses.append(known["answer"].take(pc.index_in(keys, known["key"])))
    return dict(zip(references, pc.coalesce(*guesses).to_pylist(), strict=True))
