import json
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection

import psutil
import pytest
from support.console import RED_JPEG, FakeRig, open_websocket, send_request
from support.episode_variants import write_legacy
from support.graph import wait_until
from support.synthetic_bags import SyntheticRun
from websockets.exceptions import ConnectionClosedError

from aloha_act.bringup.launch_plan import build_launch_plan
from aloha_act.common.errors import UserError
from aloha_act.console import handlers, server
from aloha_act.console.access import TOKEN_VARIABLE, Access
from aloha_act.console.server import Console

UPGRADE_HEADERS = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version": "13",
}
WEBSOCKET_PATHS = ("/state", "/frames", "/commands", "/review")


@pytest.fixture
def rig():
    return FakeRig("rollout", trials=True)


@pytest.fixture
def console(rig, tmp_path):
    with Console(
        "127.0.0.1", 0, tmp_path, (rig, rig), tmp_path / "bags" / "now"
    ) as running_console:
        yield running_console


def http_get(console, path, **headers):
    connection = HTTPConnection("127.0.0.1", console.port, timeout=60)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("127.0.0.1:8642", "http://127.0.0.1:8642", 101),
        ("localhost:9000", "http://localhost:9000", 101),  # a tunnel's port
        ("[::1]:9000", "http://[::1]:9000", 101),
        ("localhost:9000", "http://localhost:9001", 403),
        ("localhost:9000", "http://other.example", 403),
        ("localhost:9000", "null", 403),
        ("localhost:9000", None, 403),
        ("other.example:9000", "http://other.example:9000", 403),
        ("localhost.other.example", "http://localhost.other.example", 403),
        ("other.example@localhost", "http://other.example@localhost", 403),
    ],
)
def test_websocket_requires_an_allowed_host_and_a_matching_origin(console, host, origin, status):
    headers = UPGRADE_HEADERS | {"Host": host} | ({"Origin": origin} if origin else {})
    assert [http_get(console, path, **headers).status for path in WEBSOCKET_PATHS] == [status] * 4


def test_only_static_files_are_served_and_only_for_allowed_hosts(console, tmp_path):
    (tmp_path / "notes.js").write_text("private")
    assert http_get(console, "/").status == 200
    assert http_get(console, "/", Host="other.example").status == 403
    embedded = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}
    assert http_get(console, "/report", **embedded).status == 403
    for path in ("/notes.js", "/../server.py", "/%2e%2e/server.py", f"/{tmp_path}/notes.js"):
        assert http_get(console, path).status == 404


def test_responses_have_the_security_headers_and_no_server_header(console):
    for path, host in (("/", "localhost"), ("/missing", "localhost"), ("/", "other.example")):
        headers = http_get(console, path, Host=host).headers
        assert {name: headers[name] for name in server.DEFAULT_HEADERS} == server.DEFAULT_HEADERS
        assert headers["Connection"] == "close" and "Server" not in headers
    assert http_get(console, "/live.js").headers["Content-Type"] == "text/javascript; charset=utf-8"


def test_oversized_message_closes_the_websocket(console):
    with open_websocket(console, "state") as state:
        state.send(" " * handlers.MAX_REQUEST_BYTES)
        assert "layout" in json.loads(state.recv(60))
        state.send(" " * (handlers.MAX_REQUEST_BYTES + 1))
        with pytest.raises(ConnectionClosedError, match="1009"):
            state.recv(60)


def test_malformed_requests_are_rejected_and_not_logged(console, caplog):
    for request in (b"not http\r\n\r\n", b"GET / HTTP/1.1\r\nno colon\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", console.port), 60) as client:
            client.sendall(request)
            assert b" 400 " in client.recv(100)
    assert http_get(console, "/state", Origin=f"http://127.0.0.1:{console.port}").status == 400
    assert not caplog.records


def test_connection_without_a_request_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "HTTP_TIMEOUT_S", 0.1)
    with (
        Console("127.0.0.1", 0, tmp_path) as console,
        socket.create_connection(("127.0.0.1", console.port), 60) as client,
    ):
        assert client.recv(1) == b""


@pytest.mark.parametrize("times_out", [True, False])
def test_stalled_browser_times_out_and_does_not_delay_close(rig, monkeypatch, caplog, times_out):
    monkeypatch.setattr(handlers, "PEER_TIMEOUT_S", 0.5 if times_out else 60)
    rig.jpeg = bytes(1 << 22)
    with socket.socket() as client:
        with Console("127.0.0.1", 0, None, (rig, rig)) as console:
            client.connect(("127.0.0.1", console.port))
            headers = UPGRADE_HEADERS | {"Host": "localhost", "Origin": "http://localhost"}
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            client.sendall(f"GET /frames HTTP/1.1\r\n{lines}\r\n".encode())
            assert b" 101 " in client.recv(4096)
            client.sendall(b"\x81\x80\0\0\0\0")  # an empty text frame
            assert client.recv(1)

            def is_connected():
                addresses = [entry.raddr for entry in psutil.Process().net_connections()]
                return client.getsockname() in addresses

            wait_until(lambda: is_connected() != times_out)
            start_time = time.monotonic()
        assert time.monotonic() - start_time < 5 and not is_connected()
    assert not caplog.records


def test_launcher_does_not_import_the_http_library():
    code = "import sys, aloha_act.bringup.launch_plan; sys.exit('aiohttp' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_non_loopback_host_requires_the_token_except_for_scripts_and_styles(rig, tmp_path):
    with Console("0.0.0.0", 0, tmp_path, (rig, rig)) as console:
        query = console.url[console.url.index("?token=") :]
        headers = UPGRADE_HEADERS | {"Origin": f"http://127.0.0.1:{console.port}"}
        for invalid_query in ("", "?token=", query[:-1], "?token=%C3%A9"):
            paths = ("/", "/console.html", "/report", *WEBSOCKET_PATHS)
            assert {
                http_get(console, path + invalid_query, **headers).status for path in paths
            } == {401}
        assert http_get(console, f"/{query}").status == http_get(console, "/live.js").status == 200
        assert {http_get(console, path + query, **headers).status for path in WEBSOCKET_PATHS} == {
            101
        }
        assert http_get(console, f"/{query}", Host="other.example").status == 403


def test_launcher_generates_the_token_and_omits_it_from_the_command_line(tmp_path, monkeypatch):
    arguments = {"dataset": str(tmp_path)}
    (node,) = (
        process
        for process in build_launch_plan("teleop", arguments).processes
        if process.name == "console"
    )
    assert node.parameters["host"] == "127.0.0.1" and node.parameters["dataset"] == tmp_path
    plan = build_launch_plan("teleop", arguments | {"console_host": "0.0.0.0"})
    token = plan.environment[TOKEN_VARIABLE]
    assert len(token) >= 16 and token not in str(plan.processes)
    plan_without_console = build_launch_plan("teleop", arguments | {"console": "off"})
    assert "console" not in [process.name for process in plan_without_console.processes]
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    assert Access("127.0.0.1").format_url(1) == f"http://127.0.0.1:1/?token={token}"
    monkeypatch.setenv(TOKEN_VARIABLE, "short")
    with pytest.raises(UserError, match="at least 16"):
        build_launch_plan("teleop", arguments)


def test_port_in_use_falls_back_to_another_which_is_released_on_close(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        with Console("127.0.0.1", port, tmp_path) as console:
            assert http_get(console, "/").status == 200
            assert f":{console.port}/ (port {port} is not free)" in console.startup_message
        with Console("127.0.0.1", console.port, tmp_path) as restarted:
            assert restarted.port == console.port


def test_slow_client_receives_the_latest_frames_unmodified_and_without_duplicates(console, rig):
    assert not rig.is_requested("frames")
    with open_websocket(console, "frames") as frames:
        frames.send("")
        assert frames.recv(60).partition(b"\n")[2] == RED_JPEG * 4
        assert rig.is_requested("frames") and not rig.is_requested("state")
        with pytest.raises(TimeoutError):
            frames.recv(0.1)
        rig.jpeg, rig.frozen_cameras = b"not a valid JPEG", {"top", "angle", "left_wrist"}
        frames.send("")
        index, _, jpegs = frames.recv(60).partition(b"\n")
        assert [frame["camera"] for frame in json.loads(index)] == ["right_wrist"]
        assert jpegs == rig.jpeg


def test_stop_is_not_blocked_by_frames_the_worker_or_a_slow_service(console, rig, tmp_path):
    write_legacy(tmp_path / "episode_0.hdf5")
    rig.jpeg, rig.hanging_services = bytes(1 << 20), {"mode/clear"}
    with (
        open_websocket(console, "frames") as frames,
        open_websocket(console, "review") as review,
        open_websocket(console, "commands") as commands,
    ):
        send_request(review, method="list_episodes")
        (worker,) = (
            process for process in psutil.Process().children() if str(tmp_path) in process.cmdline()
        )
        worker.suspend()
        review.send(json.dumps({"method": "list_episodes"}))
        frames.recv_messages.pause()  # as a browser that has stopped reading
        for _ in range(12):
            frames.send("")
        wait_until(lambda: rig.frames)
        commands.send(json.dumps({"service": "mode/clear", "seen": rig.now_ns() / 1e9}))
        response = send_request(commands, service="mode/stop")
        assert response == {"service": "mode/stop", "success": True, "text": "done"}
        assert rig.called_services == ["mode/clear", "mode/stop"]

        worker.kill()
        assert "failed" in json.loads(review.recv(60))["error"]
        assert len(send_request(review, method="list_episodes")["result"]["episodes"]) == 1
        frames.recv_messages.resume()
        frames.close_socket()


def test_stale_or_unknown_command_calls_no_service(console, rig):
    with open_websocket(console, "commands") as commands:
        now = rig.now_ns() / 1e9
        for seen in (now - 3, now + 60, float("nan"), "now", None):
            assert "too late" in send_request(commands, service="mode/home", seen=seen)["text"]
        assert "no service" in send_request(commands, service="sim/reset", seen=now)["text"]
        commands.send("[not json")
        assert not json.loads(commands.recv(60))["success"]
        assert send_request(commands, service="mode/stop", seen=now - 60)["success"]
    assert rig.called_services == ["mode/stop"]


def test_blind_trial_does_not_reveal_its_checkpoint(console, rig, tmp_path):
    attempt_id = rig.set_trial_status(tmp_path / "bags" / "now", blind=True)
    with open_websocket(console, "state") as state:
        assert "turn" not in send_request(state)["trial"]
    assert b"until the trials are done" in http_get(console, f"/report?attempt={attempt_id}").body


def test_report_is_rejected_for_a_bag_outside_the_bag_directory(console, rig, tmp_path):
    outside = SyntheticRun(ticks=20).write(tmp_path / "outside")
    (bag_with_symlink := tmp_path / "bags" / "bag_with_symlink").mkdir(parents=True)
    (bag_with_symlink / "0.mcap").symlink_to(next(outside.glob("*.mcap")))
    (symlink_to_bag := tmp_path / "bags" / "symlink_to_bag").symlink_to(outside)
    for bag in (outside, bag_with_symlink, symlink_to_bag, tmp_path / "bags" / ".." / "outside"):
        assert (
            b"another directory"
            in http_get(console, f"/report?attempt={rig.set_trial_status(bag)}").body
        )
    assert b"No such trial" in http_get(console, f"/report?attempt={outside}").body
