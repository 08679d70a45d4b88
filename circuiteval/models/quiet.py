"""Silencing the libraries that load a model, and leaving a caller's logging as it was."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

LIBRARIES = ("transformers", "huggingface_hub", "transformer_lens", "httpx", "httpx2")


def quiet_libraries() -> None:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()  # and the hub's
    for name in LIBRARIES:
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"(transformer_lens|transformers|huggingface_hub)\b")


@contextmanager
def libraries_quiet() -> Iterator[None]:
    """Silence the libraries inside the block, and then restore loggers, warning filters and progress bars."""
    with warnings.catch_warnings(), ExitStack() as undo:
        for each in (logging.root, *logging.root.manager.loggerDict.values()):
            if isinstance(each, logging.Logger):
                undo.callback(_restore, each, each.level, list(each.handlers), each.propagate, each.disabled)
        # tqdm says so as it is imported in a notebook without widgets, though none of its bars will be shown.
        warnings.filterwarnings("ignore", "IProgress not found")
        # A library that is new to the process sets up its logger now, and that is the state to go back to.
        import transformers

        transformers.logging.get_verbosity()
        for logger in map(logging.getLogger, LIBRARIES):
            undo.callback(logger.setLevel, logger.level)
        # The hub has a switch for each group of bars, and its functions can't read them back.
        switches = getattr(import_module("huggingface_hub.utils.tqdm"), "progress_bar_states", {})
        undo.callback(switches.update, dict(switches))
        undo.callback(switches.clear)
        if transformers.logging.is_progress_bar_enabled():
            undo.callback(transformers.logging.enable_progress_bar)
        # They warn where an environment variable overrules them.
        warnings.filterwarnings("ignore", "Cannot (en|dis)able progress bars")
        quiet_libraries()
        yield


def _restore(logger: logging.Logger, level: int, handlers: list[Any], propagate: bool, disabled: bool) -> None:
    logger.handlers[:] = handlers
    logger.propagate = propagate
    logger.disabled = disabled
    if logger.level != level:
        logger.setLevel(level)
