"""Finding a model on the Hugging Face hub, or in its cache when the hub doesn't answer.

The hub's client retries each file in turn for minutes before it looks in its cache, and reports most refusals as a
lost connection. So the hub is asked once, here, and a model that it doesn't serve is read as a local folder.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import TypeVar

from circuiteval.core import InputError

CONFIG = "config.json"
PATIENCE = 2.0  # seconds for the hub to answer, where the cache can stand in for it
BUSY = (429, 500, 502, 503, 504)

T = TypeVar("T")
# TransformerLens's table of aliases has the names that these had before they moved to an owner.
MOVED = {"gpt2": "openai-community/gpt2", "distilgpt2": "distilbert/distilgpt2"}


@dataclass(frozen=True)
class ModelFiles:
    """Where a model's files are: a folder of the user's, or one commit of a hub repository."""

    name: str
    folder: Path  # for a commit, its place in the cache, which holds only the files that have been fetched
    commit: str | None = None
    online: bool = False
    known_file: str = CONFIG  # a file that it is sure to have, by which the hub is asked for it

    def read(self, load: Callable[[str, str | None], T]) -> T:
        """Call `load` with a folder, or with a name and a commit. It raises `OSError` where a file is missing."""
        try:
            if self.commit is None:
                return load(str(self.folder), None)
            if not self.online:
                with suppress(OSError):
                    return load(str(self.folder), None)
                _require_hub(self.name, self.commit, self.known_file)
            return load(self.name, self.commit)
        except InputError:
            raise
        except (OSError, ValueError) as error:
            raise cannot_load(self.name, _cause(error)) from error


def find_files(name: str, revision: str | None, known_file: str = CONFIG) -> ModelFiles:
    """Find a model: in a folder, or else at the hub's commit if the hub answers, or else in the cache."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.utils import validate_repo_id

    if Path(name).is_dir():
        return ModelFiles(name, Path(name))
    try:
        validate_repo_id(name)
    except ValueError:
        raise cannot_load(name, "It is neither a folder nor a name on the hub. Check model.name.") from None
    if isinstance(try_to_load_from_cache(name, known_file, revision=revision), str):
        online = _ask(name, revision, known_file, PATIENCE) is None
    else:
        _require_hub(name, revision, known_file)
        online = True
    try:
        folder = Path(hf_hub_download(name, known_file, revision=revision, local_files_only=not online)).parent
    except OSError as error:
        raise cannot_load(name, _cause(error, revision)) from error
    # The cache names each snapshot after its commit.
    return ModelFiles(name, folder, folder.name, online, known_file)


def cannot_load(name: str, reason: str) -> InputError:
    return InputError(f"Can't load the model {name!r}. {reason}")


def first_line(error: BaseException) -> str:
    line = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return line[:200].rstrip(".: ") + "."


def _require_hub(name: str, revision: str | None, file: str) -> None:
    """Refuse if the hub doesn't serve what the cache lacks. A busy hub is left to the client's retries."""
    error = _ask(name, revision, file, None)
    if error is not None and _status(error) not in BUSY:
        raise cannot_load(name, _cause(error, revision)) from error


def _cause(error: BaseException, revision: str | None = None) -> str:
    """Describe the cause, which the libraries leave at the far end of a chain of exceptions."""
    from huggingface_hub import errors

    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(each, kinds) for each in _chain(error))

    status = _status(error)
    if caused_by(errors.GatedRepoError):
        return "It is gated. Accept its terms on its page on the hub, and then run `hf auth login`."
    if caused_by(errors.RevisionNotFoundError):
        return f"It has no revision {revision!r}. Check model.revision."
    if caused_by(errors.RemoteEntryNotFoundError):
        return "Its repository lacks a file that a model needs, such as its config. Check model.name."
    if caused_by(errors.RepositoryNotFoundError) or status == 404:
        return "No folder and no model on the hub has that name. Check model.name, or run `hf auth login`."
    if status in (401, 403):
        return (
            f"The hub refuses access ({status}): it is gated, private or missing. Check model.name and `hf auth login`."
        )
    if status is not None:
        return f"The hub answered with the error {status}. Try again later."
    if caused_by(errors.OfflineModeIsEnabled):
        return "The cache doesn't hold all of it, and HF_HUB_OFFLINE is set. Unset that, or name a folder."
    # The client has changed its HTTP library between releases.
    if caused_by(TimeoutError) or any(type(each).__module__.startswith("httpx") for each in _chain(error)):
        return "The cache doesn't hold all of it, and the hub can't be reached. Check the network."
    return first_line(error)


def _ask(name: str, revision: str | None, file: str, patience: float | None) -> BaseException | None:
    """Make one request, with no retries, and return what went wrong, if anything did."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

    answers: SimpleQueue[Exception | None] = SimpleQueue()

    def request() -> None:
        try:
            get_hf_file_metadata(hf_hub_url(name, file, revision=revision), timeout=constants.HF_HUB_ETAG_TIMEOUT)
            answers.put(None)
        except Exception as error:
            answers.put(error)

    # In a thread, since a request's own timeout doesn't cover looking up the host.
    Thread(target=request, daemon=True).start()
    with suppress(Empty):
        return answers.get(timeout=patience)
    return TimeoutError()


def _chain(error: BaseException | None) -> list[BaseException]:
    return [] if error is None else [error, *_chain(error.__cause__)]


def _status(error: BaseException) -> int | None:
    responses = (getattr(each, "response", None) for each in _chain(error))
    return next((response.status_code for response in responses if response is not None), None)


def hub_name(name: str) -> str:
    """Return the hub's name for an alias of TransformerLens's, such as `gpt2-small`, and any other name as it is."""
    if "/" in name:
        return name
    official = _aliases().get(name.lower())
    return name if official is None else MOVED.get(official, official)


@cache
def _aliases() -> dict[str, str]:
    """Read the table from its file, since importing TransformerLens takes seconds."""
    package = find_spec("transformer_lens")
    assert package is not None and package.origin is not None
    table = Path(package.origin).parent / "tools" / "model_registry" / "data" / "model_aliases.json"
    by_model = json.loads(table.read_text(encoding="utf-8"))["aliases"]
    return {alias.lower(): official for official, aliases in by_model.items() for alias in aliases}
