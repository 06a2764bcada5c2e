import pytest
from support.graph import run_cli

from aloha_act.bringup.arguments import LAUNCH_ARGUMENTS, get_default_arguments
from aloha_act.bringup.launch_plan import Process, build_launch_plan
from aloha_act.bringup.restart_policy import ExitAction, RestartPolicy
from aloha_act.common.errors import UserError
from aloha_act.common.settings import parse_settings
from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.robot.rig import get_rig_path
from aloha_act.ros.network import acquire_namespace_lock


def get_node_names(graph):
    return {process.name for process in graph.processes} - {"keys", "console"}


def test_a_real_rig_gets_no_scripted_operator(tmp_path):
    graph = build_launch_plan("teleop", {"rig": "aloha1", "dataset": str(tmp_path)})
    cameras = {f"camera_cam_{view}" for view in ("high", "low", "left_wrist", "right_wrist")}
    assert get_node_names(graph) == {
        "leader_left",
        "leader_right",
        "follower",
        "recorder",
        *cameras,
    }


def test_each_run_has_an_id_of_its_own():
    runs = [
        {p.parameters["run"] for p in build_launch_plan("rollout", {"policy": "example"}).processes}
        for _ in "ab"
    ]
    assert len(runs[0]) == len(runs[1]) == 1 and runs[0] != runs[1]


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("teleopp", {}, "unknown graph 'teleopp'; valid choices: teleop, rollout, replay"),
        ("teleop", {"datset": "x"}, "'datset'; valid choices: .*rig, .*dataset, episodes"),
        ("teleop", {}, "dataset: Field required"),
        ("teleop", {"dataset": __file__}, "cannot be written"),
        ("teleop", {"dataset": "x", "episodes": "0"}, "episodes: .* greater than 0"),
        ("teleop", {"dataset": "x", "namespace": "/café"}, "namespace: .*, not '/café'"),
        ("rollout", {"policy": "exmaple"}, "unknown checkpoint 'exmaple'; valid choices: example"),
        ("rollout", {"policy": "example", "executor": "mean"}, "'naive' or 'sync', not 'mean'"),
        ("rollout", {"policy": "example", "executor": "rtc"}, "'rtc' needs a flow policy"),
        ("rollout", {"policy": "example", "execution_horizon": "9"}, "'ensemble' has no execution"),
        ("rollout", {"policy": "example", "precision": "int8"}, "run `aloha-act quantise"),
        ("rollout", {"policy": "example", "rig": "aloha2"}, "lacks: top; the rig has: cam_high, "),
    ],
)
def test_an_invalid_argument_stops_the_start_and_names_the_choices(kind, arguments, message):
    with pytest.raises(UserError, match=message):
        build_launch_plan(kind, arguments)


@pytest.mark.parametrize("kind", ["teleop", "rollout", "replay"])
def test_the_defaults_that_ros2_launch_passes_as_text_equal_those_of_the_subprocess_launcher(kind):
    required = {
        name: "x" for name, f in LAUNCH_ARGUMENTS[kind].model_fields.items() if f.is_required()
    }
    declared = {name: text for name, text in get_default_arguments(kind).items() if text}
    assert parse_settings(LAUNCH_ARGUMENTS[kind], declared | required, "") == parse_settings(
        LAUNCH_ARGUMENTS[kind], required, ""
    )


def test_no_node_starts_under_the_names_or_in_the_dataset_of_another_graph(tmp_path):
    arguments = {"dataset": str(tmp_path), "namespace": "locked"}
    with (
        acquire_namespace_lock("/locked"),
        pytest.raises(UserError, match="already runs under /locked"),
    ):
        build_launch_plan("teleop", arguments)
    with EpisodeDirectory(tmp_path), pytest.raises(UserError, match="another recorder is writing"):
        build_launch_plan("teleop", arguments)
    assert build_launch_plan("teleop", arguments).namespace == "/locked"


@pytest.mark.parametrize("bag", ["auto", "off"])
def test_graphs_that_start_together_share_no_bag_and_no_report(tmp_path, monkeypatch, bag):
    monkeypatch.chdir(tmp_path)
    arguments = {"policy": "example", "trials": "1", "bag": bag}
    graphs = [
        build_launch_plan("rollout", arguments | {"namespace": n}) for n in ("aloha", "b", "b/c")
    ]
    reports = {p.parameters["results"] for g in graphs for p in g.processes if p.name == "trials"}
    assert len(reports) == 3


def test_a_rest_pose_beyond_the_limits_stops_the_start(tmp_path):
    (rig := tmp_path / "rig.yaml").write_text(
        get_rig_path("sim").read_text().replace("-1.7,", "-2.05,")
    )
    with pytest.raises(UserError, match=r"shoulder at -2.05; its limits are -1.85 and 1.26"):
        build_launch_plan("teleop", {"rig": str(rig), "dataset": str(tmp_path)})


def test_the_wheels_are_never_mixed_with_a_sourced_ros(tmp_path, monkeypatch):
    for prefix in ("venv", "jazzy"):
        (tmp_path / prefix / "lib").mkdir(parents=True)
        (tmp_path / prefix / "lib" / "librcl.so").touch()
    monkeypatch.setattr("sys.prefix", str(tmp_path / "venv"))
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "jazzy"))
    with pytest.raises(UserError, match=r"ROS 2 is in both .*venv and .*jazzy"):
        build_launch_plan("teleop", {"dataset": str(tmp_path / "data")})


def test_the_command_line_reports_an_error_in_one_line():
    result = run_cli("launch", "rollout", "policy=example")
    assert result.returncode == 1
    assert result.stderr == "error: malformed launch argument 'policy=example'; write name:=value\n"


def test_rviz_adds_a_state_publisher_for_each_source_or_names_the_missing_package(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    arguments = {"dataset": str(tmp_path / "data"), "rviz": "true"}
    for package in ("robot_state_publisher", "rviz2"):
        with pytest.raises(UserError, match=f"{package} is not installed"):
            build_launch_plan("teleop", arguments)
        (tmp_path / "lib" / package).mkdir(parents=True)
        (tmp_path / "lib" / package / package).touch()
    viewers = [
        p.package
        for p in build_launch_plan("teleop", arguments).processes
        if p.package != "aloha_act"
    ]
    assert viewers == ["robot_state_publisher"] * 3 + ["rviz2"]


def test_a_node_is_restarted_three_times_and_named():
    restart_policy, camera = RestartPolicy((logged := []).append), Process("camera_top", "camera")
    actions = [restart_policy.on_process_exit(camera, -9, stopping=False) for _ in range(4)]
    assert actions == [ExitAction.RESTART] * 3 + [ExitAction.STOP_GRAPH]
    assert logged[0] == "node camera_top was killed by SIGKILL; restarting it"


def test_an_optional_node_never_ends_the_graph_and_its_restarts_slow_down():
    restart_policy, sounds, delays = RestartPolicy(print), Process("sounds", "sounds"), []
    for _ in range(9):
        assert restart_policy.on_process_exit(sounds, 1, stopping=False) is ExitAction.RESTART
        delays.append(restart_policy.get_restart_delay(sounds))
    assert delays == [0, 0, 0, 1, 3, 7, 15, 30, 30]
    assert restart_policy.on_process_exit(sounds, 2, stopping=False) is ExitAction.CONTINUE


def test_a_console_address_of_another_machine_stops_the_start(tmp_path):
    with pytest.raises(UserError, match=r"the console cannot listen on 192\.0\.2\.1"):
        build_launch_plan("teleop", {"dataset": str(tmp_path), "console_host": "192.0.2.1"})


@pytest.mark.parametrize(
    ("is_required", "code", "stopping", "has_crashed"),
    [
        (True, 0, False, False),
        (True, 1, True, True),
        (False, 2, False, True),
        (False, -2, True, False),
    ],
)
def test_what_ends_the_graph_and_whether_that_is_an_error(is_required, code, stopping, has_crashed):
    restart_policy = RestartPolicy(print)
    assert (
        restart_policy.on_process_exit(Process("a", "a", is_required=is_required), code, stopping)
        is ExitAction.STOP_GRAPH
    )
    assert bool(restart_policy.crash_counts) == has_crashed
