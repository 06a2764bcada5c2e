"""The registry of simulated tasks. Other packages add theirs as entry points."""

from aloha_act.common.registry import Registry
from aloha_act.sim.tasks.base import Task
from aloha_act.sim.tasks.insertion import INSERTION
from aloha_act.sim.tasks.transfer_cube import TRANSFER_CUBE

TASKS: Registry[Task] = Registry(
    "task", "aloha_act.tasks", {"transfer_cube": TRANSFER_CUBE, "insertion": INSERTION}
)
