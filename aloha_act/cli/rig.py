"""The `doctor` command."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aloha_act.cli.common import RigName
from aloha_act.common.errors import UserError, format_install_command

if TYPE_CHECKING:
    from aloha_act.hardware.checks.result import CheckResult
    from aloha_act.robot.rig import Rig


def doctor(
    rig: RigName = "sim",
    dataset: Annotated[Path, typer.Option(help="Where episodes will be recorded.")] = Path(),
    udev: Annotated[bool, typer.Option("--udev", help="Only print udev rules.")] = False,
    sysfs: Annotated[Path, typer.Option(hidden=True)] = Path("/sys"),
) -> None:
    """Check a rig's arms, cameras and disk. Nothing moves, and nothing is written."""
    from aloha_act.hardware.checks.udev import generate_udev_rules
    from aloha_act.robot.rig import load_rig

    settings = load_rig(rig)
    if udev:
        print(generate_udev_rules(settings, sysfs))
        return
    failure_count = 0
    for result in _run_checks(settings, dataset, sysfs):
        print(f"{'FAIL' if result.failed else 'ok':4}  {result.subject}: {result.detail}")
        if result.failed:
            print(f"      fix: {result.fix}")
            failure_count += 1
    print(f"{rig}: {failure_count} failed" if failure_count else f"{rig}: all checks passed")
    raise typer.Exit(min(failure_count, 1))


def _run_checks(rig: "Rig", dataset: Path, sysfs: Path) -> Iterator["CheckResult"]:
    from aloha_act.hardware.checks.arms import check_arms
    from aloha_act.hardware.checks.cameras import check_cameras
    from aloha_act.hardware.checks.disk import check_disk

    if rig.simulation is None:
        yield from check_arms(rig, sysfs)
    else:
        yield _check_simulator(rig)
        yield from _check_virtual_arms(rig, sysfs)
    cameras = {name: camera for name, camera in rig.cameras.items() if camera.driver != "sim"}
    yield from check_cameras(cameras, rig.safety.max_age)
    yield check_disk(dataset, rig.cameras.values(), rig.rate_hz)


def _check_simulator(rig: "Rig") -> "CheckResult":
    from aloha_act.hardware.checks.result import CheckResult
    from aloha_act.sim.scene import get_task, require_simulator

    assert rig.simulation is not None
    try:
        require_simulator()
    except UserError:
        return CheckResult("simulator", "not installed", format_install_command("sim"))
    try:
        get_task(rig)
    except UserError as error:
        return CheckResult("simulator", str(error), "correct simulation.task in the rig file")
    try:
        from aloha_act.sim.renderer import Renderer

        Renderer(rig.simulation.task, "fast", 120, 160).close()
    except Exception as error:  # each OpenGL backend raises its own exception types
        fix = "sudo apt install libegl1 libgl1-mesa-dri, and unset MUJOCO_GL"
        return CheckResult("simulator", f"cannot render: {error}", fix)
    return CheckResult("simulator", "the scene loads and OpenGL starts")


def _check_virtual_arms(rig: "Rig", sysfs: Path) -> Iterator["CheckResult"]:
    """Run the checks of real arms on temporary virtual buses."""
    from aloha_act.hardware.arms import list_arms
    from aloha_act.hardware.checks.arms import check_arms
    from aloha_act.sim.virtual_bus import BusServer, VirtualBus

    ports = {
        arm.settings.port: arm.role for arm in list_arms(rig) if arm.settings.driver == "dynamixel"
    }
    if paths := [port for port in ports if Path(port).name != port]:
        raise UserError(f"the port of a virtual bus is '{paths[0]}', expected a bare file name")
    with tempfile.TemporaryDirectory() as directory:
        buses = [VirtualBus(Path(directory, port), role) for port, role in ports.items()]
        with closing(BusServer(buses)):
            yield from check_arms(rig, sysfs, Path(directory))
