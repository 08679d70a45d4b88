"""Loads a model once for all the jobs of a process that use it."""

from contextlib import ExitStack
from dataclasses import replace

from circuiteval.core import Progress
from circuiteval.engine.batching import free_memory
from circuiteval.engine.engine import Engine
from circuiteval.models import ModelInfo
from circuiteval.models.model import Model, choose_device, full_precision, load_model, slow_dtype, with_its_edit
from circuiteval.runner.job import Job

_latest: dict[tuple[object, ...], Engine] = {}
_latest_edit = ExitStack()


def engine_for(job: Job, info: ModelInfo, progress: Progress, until_done: ExitStack) -> Engine:
    """Return the job's engine, loading the model unless the last job used the same.

    An edit is applied before the engine copies any weights. `until_done` takes it off a caller's model again.
    """
    config = job.config
    until_done.enter_context(full_precision())  # an environment variable can turn TF32 on
    options = (config.engine, config.batch_size, config.cache_mb)
    weights = (info.name, info.revision, info.edit and info.edit.digest, config.model.dtype)
    key = (*weights, info.tokenizer.bos, config.device, *options)
    if job.model is not None:
        _warn_if_slow(job.model, progress)
        model = replace(job.model, info=info)
        until_done.enter_context(with_its_edit(model))
        engine = Engine(model, *options)
    elif key in _latest:
        engine = _latest[key]
    else:
        # Two models may not fit together.
        _unload()
        progress.announce(f"Loading {info.name}")
        model = load_model(info, config.model.dtype, choose_device(config.device))
        _warn_if_slow(model, progress)
        _latest_edit.enter_context(with_its_edit(model))
        engine = _latest[key] = Engine(model, *options)
    engine.begin_job(progress)
    until_done.callback(engine.end_job)
    return engine


def give_back_device() -> None:
    """Free a GPU's memory. On a CPU, the model stays loaded for the next job."""
    if any(engine.model.device.type != "cpu" for engine in _latest.values()):
        _unload()
    elif choose_device("auto").type != "cpu":
        free_memory()


def _unload() -> None:
    _latest.clear()
    _latest_edit.close()
    free_memory()


def _warn_if_slow(model: Model, progress: Progress) -> None:
    if warning := slow_dtype(model.dtype, model.device):
        progress.announce(warning)
