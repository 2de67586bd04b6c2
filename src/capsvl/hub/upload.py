"""Send a staged folder to the Hub."""

from http import HTTPStatus
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi
from huggingface_hub.errors import HfHubHTTPError

from ..errors import InputError


def files_in(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def upload(folder: Path, repo_id: str, repo_type: str, public: bool) -> str:
    """Create the repository if need be, make one commit, and return the repository's address."""
    api = HfApi()
    try:
        api.create_repo(
            repo_id, repo_type=repo_type, private=not public, space_sdk="gradio" if repo_type == "space" else None
        )
    except HfHubHTTPError as error:
        if error.response.status_code != HTTPStatus.CONFLICT:
            raise
        if api.repo_info(repo_id, repo_type=repo_type).private == public:
            state, fix = ("private", "leave out") if public else ("public", "pass")
            raise InputError(f"{repo_id} exists and is {state}; {fix} --public to upload to it") from error
    operations = [CommitOperationAdd(name, path) for name, path in files_in(folder).items()]
    api.create_commit(repo_id, operations, commit_message="Upload with capsvl", repo_type=repo_type)
    return f"{api.endpoint}/{'spaces/' if repo_type == 'space' else ''}{repo_id}"
