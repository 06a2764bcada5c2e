"""The `serve` command."""

from typing import Annotated, Literal

import typer

from aloha_act.cli.common import PrecisionOption


def serve(
    policy: Annotated[str, typer.Argument(help="A checkpoint directory, or a bundled checkpoint.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    host: Annotated[
        str, typer.Option(help="A host other than loopback needs a key in ALOHA_ACT_KEY.")
    ] = "127.0.0.1",
    rig: Annotated[
        str | None, typer.Option(help="Convert the gripper values of openpi's client for this rig.")
    ] = None,
    gripper: Annotated[
        Literal["openpi", "legacy"],
        typer.Option(help="The client's constants: openpi's, or the legacy_gripper of --rig."),
    ] = "openpi",
    precision: PrecisionOption = "auto",
    threads: Annotated[
        int | None, typer.Option(min=1, help="For inference.", show_default="half the cores")
    ] = None,
) -> None:
    """Answer requests for action chunks, in openpi's protocol."""
    import asyncio
    import logging

    from aloha_act.common.process import STOP_SIGNALS, get_default_inference_thread_count
    from aloha_act.inference.remote.server import PolicyServer
    from aloha_act.robot.rig import load_rig

    server = PolicyServer(host, port)
    client_rig = load_rig(rig) if rig else None

    import cv2

    from aloha_act.inference.policy import load_policy
    from aloha_act.inference.remote.service import PolicyService

    async def serve_until_stopped(service: PolicyService) -> None:
        stopped = asyncio.Event()
        for signal_number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(signal_number, stopped.set)
        async with server.accept_connections(service) as bound_port:
            url_host = f"[{host}]" if ":" in host else host
            print(f"serving {policy} at ws://{url_host}:{bound_port}", flush=True)
            await stopped.wait()

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("websockets").setLevel(logging.CRITICAL)  # it logs each port scan
    cv2.setNumThreads(1)
    threads = threads or get_default_inference_thread_count()
    service = PolicyService(load_policy(policy, precision, threads), client_rig, gripper)
    asyncio.run(serve_until_stopped(service))
