"""A run's folder: resumed if it holds this run unfinished, and never overwritten silently."""

import itertools
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accelerate import PartialState

from ..data.files import write_json
from ..errors import InputError, naming

SETTINGS_FILE = "run.json"
RESULTS_FILE = "results.json"
OUTPUTS = re.compile(
    r"checkpoint-\d+|stage1|phase1|config\.json|model\.safetensors|processor_config\.json|tokenizer(_config)?\.json"
    r"|(results|scores|oracle_scores|log_history)\.json|.*predictions\.jsonl|.*_submission\.json|samples\.png|prior\.parquet"
    r"|trained_photos\.json"
)


def _outputs(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if OUTPUTS.fullmatch(path.name)] if folder.exists() else []


def _obstacle(folder: Path, settings: Mapping[str, Any]) -> str | None:
    """Why this run cannot use the folder as it is."""
    if not _outputs(folder):
        return None
    if (folder / RESULTS_FILE).exists() or not (folder / SETTINGS_FILE).exists():
        return "an earlier run"
    with naming(str(folder / SETTINGS_FILE)):
        earlier = json.loads((folder / SETTINGS_FILE).read_bytes())
    # Options that only one side knows come from another release of transformers.
    changed = [name for name in settings if name in earlier and earlier[name] != settings[name]]
    return f"an unfinished run with another {', '.join(changed)}" if changed else None


class OutputFolder:
    """Checks at once that the folder is free, and changes nothing until `begin`."""

    def __init__(
        self, path: str | None, name: str, settings: Mapping[str, Any], overwrite: bool, checkpoint: str | None
    ) -> None:
        self.settings, self.overwrite = dict(settings), overwrite
        numbered = (Path("runs", name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
        self.path = Path(path) if path else next(p for p in numbered if overwrite or not _obstacle(p, settings))
        if overwrite and checkpoint and Path(checkpoint).resolve().is_relative_to(self.path.resolve()):
            raise InputError(
                f"overwriting {self.path} would delete the checkpoint to start from; choose another folder"
            )
        self._check()
        PartialState().wait_for_everyone()

    def _check(self) -> None:
        if not self.overwrite and (obstacle := _obstacle(self.path, self.settings)):
            raise InputError(
                f"{self.path} holds {obstacle}; choose another --output_dir, or pass --overwrite_output_dir"
            )

    def begin(self, data: str) -> None:
        """Call once the input is known to be good. `data` is a digest of it, so a run resumes on the same data."""
        self.settings["data"] = data
        self._check()
        state = PartialState()
        state.wait_for_everyone()
        if state.is_main_process:
            for path in _outputs(self.path) if _obstacle(self.path, self.settings) else []:  # only with `overwrite`
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            write_json(self.path / SETTINGS_FILE, self.settings)
        state.wait_for_everyone()
