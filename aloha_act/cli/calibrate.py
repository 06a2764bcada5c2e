"""The `calibrate` command."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aloha_act.cli.common import RigName
from aloha_act.common.errors import UserError

if TYPE_CHECKING:
    from aloha_act.hardware.arms import RigArm
    from aloha_act.hardware.interfaces import Arm
    from aloha_act.robot.rig import Rig


def calibrate(
    rig: RigName,
    out: Annotated[Path | None, typer.Option(help="Save a copy here, not in place.")] = None,
    table: Annotated[
        bool, typer.Option("--table", help="Measure the table by touch, not the grippers.")
    ] = False,
) -> None:
    """Measure the gripper ranges or the table height by hand, and store them in the rig file."""
    from aloha_act.robot.rig import get_rig_path, load_rig

    settings = load_rig(rig)
    if settings.simulation is not None:
        raise UserError(f"{rig} is simulated, and needs no calibration")
    run_calibration = _calibrate_table if table else _calibrate_grippers
    print(f"Saved in {run_calibration(settings, get_rig_path(rig), out)}")


def _calibrate_grippers(rig: "Rig", source: Path, out: Path | None) -> Path:
    from aloha_act.hardware.arms import list_arms
    from aloha_act.hardware.calibration.grippers import measure_gripper
    from aloha_act.hardware.calibration.rig_file import KeyPath, RigEditor

    arms = list_arms(rig)
    key_paths = {
        (arm, end): (f"{arm.role}s", arm.side, "gripper", end)
        for arm in arms
        for end in ("closed", "open")
    }
    editor = RigEditor(source, out, key_paths.values())
    values: dict[KeyPath, float] = {}
    with _open_arms(arms, "Torque will be turned off in every gripper. Empty them") as drivers:
        for arm, driver in drivers.items():
            measured = measure_gripper(arm.name, driver, _prompt_user)
            print(f"{arm.name}: closed {measured.closed} rad, open {measured.open} rad")
            values |= {key_paths[arm, end]: angle for end, angle in measured}
    editor.save(values)
    return editor.target


def _calibrate_table(rig: "Rig", source: Path, out: Path | None) -> Path:
    from aloha_act.hardware.arms import list_arms
    from aloha_act.hardware.calibration.rig_file import RigEditor
    from aloha_act.hardware.calibration.table import measure_table_height

    key_path = "safety", "table_height"
    editor = RigEditor(source, out, [key_path])
    followers = [arm for arm in list_arms(rig) if arm.role == "follower"]
    instruction = "Torque will be turned off in every follower. Empty the grippers and the table"
    with _open_arms(followers, instruction) as drivers:
        table_height = measure_table_height(rig, drivers, _prompt_user)
    print(f"safety.table_height: {table_height} m, previously {rig.safety.table_height} m")
    editor.save({key_path: table_height})
    return editor.target


@contextmanager
def _open_arms(arms: list["RigArm"], instruction: str) -> Iterator[dict["RigArm", "Arm"]]:
    """Open `arms` once the user has accepted the register changes and followed `instruction`."""
    from aloha_act.hardware.calibration.sampling import open_uncalibrated

    _confirm_register_changes(arms)
    _prompt_user(instruction)
    with ExitStack() as stack:
        yield {arm: stack.enter_context(closing(open_uncalibrated(arm))) for arm in arms}


def _confirm_register_changes(arms: list["RigArm"]) -> None:
    """List what opening `arms` will write to their servos, and exit unless the user agrees."""
    from aloha_act.hardware.calibration.register_changes import list_register_changes

    changes = {arm.name: lines for arm in arms if (lines := list_register_changes(arm))}
    if not changes:
        print("The servos already have ALOHA's settings.")
        return
    print("These servo registers will be written. EEPROM keeps its values after a power cycle.")
    for name, lines in changes.items():
        print(f"{name}:", *lines, sep="\n  ")
    if not typer.confirm("Write them?"):
        print("Nothing was written.")
        raise typer.Exit(1)


def _prompt_user(instruction: str) -> None:
    typer.prompt(f"{instruction}, then press Enter", "", show_default=False, prompt_suffix=" ")
