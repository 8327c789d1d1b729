"""The tasks that have a compiled form, each bound to the Gymnasium environment that it stands in for."""

from es_engine.rollouts.tasks.base import CompiledTask, NotCompiled, UnstableStart
from es_engine.rollouts.tasks.catalogue import compiled_task, is_compiled_by_user

__all__ = ["CompiledTask", "NotCompiled", "UnstableStart", "compiled_task", "is_compiled_by_user"]
