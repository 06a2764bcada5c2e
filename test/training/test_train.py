import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.conformance import ConformanceCase
from support.demonstrations import create_frame, record_as_original, record_episode, write_recipe
from support.tiny_policy import ACT_CONFIG, FLOW_CONFIG, create_tiny_model
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from aloha_act import load_policy
from aloha_act.cli import learning
from aloha_act.common.errors import UserError
from aloha_act.policies.checkpoint import load_model, save_checkpoint
from aloha_act.policies.importers.weights import select_prefix
from aloha_act.policies.spec import read_spec
from aloha_act.robot.description import RobotDescription
from aloha_act.training import loop, run_directory
from aloha_act.training.job import TrainingRequest
from aloha_act.training.train import train_policy


@pytest.fixture
def dataset_directory(tmp_path):
    directory = tmp_path / "data"
    directory.mkdir()
    for index in range(3):
        record_episode(directory / f"episode_{index}.hdf5", 30, 0.001 * index, seed=10 + index)
    return directory


def run_training(dataset_directory, out="policy", seed=0, cameras=None, parent=None, **changes):
    request = TrainingRequest(
        dataset_directory,
        write_recipe(dataset_directory.parent, **changes),
        seed,
        cameras,
        parent=parent,
    )
    return train_policy(request, dataset_directory.parent / out).error


def load_weights(directory):
    return load_file(directory / "model.safetensors")


def assert_rejected(dataset_directory, message, **options):
    with pytest.raises(UserError, match=message):
        run_training(dataset_directory, **options)
    assert not (dataset_directory.parent / "policy").exists()


@pytest.mark.parametrize("config", [ACT_CONFIG, FLOW_CONFIG], ids=["act", "flow"])
def test_a_ramp_is_learned(dataset_directory, config):
    error = run_training(
        dataset_directory, steps=200, cameras=["top"], backbone_learning_rate=0, **config
    )
    # Action i of a chunk exceeds qpos by i, and 30 - i chunks have an action i.
    baseline = np.average(np.arange(10), weights=30 - np.arange(10))
    assert error.baseline == pytest.approx(baseline)
    assert error.by_timestep[1] == pytest.approx(np.arange(10))
    assert error.policy < baseline / 4
    chunk = load_policy(dataset_directory.parent / "policy").predict(
        np.full(14, 12), {"top": create_frame(12)}
    )
    np.testing.assert_allclose(chunk.mean(axis=1), np.arange(12, 22), atol=1)


def test_the_command_prints_a_summary_and_the_checkpoint_records_its_provenance(
    dataset_directory, tmp_path, capsys
):
    record_episode(dataset_directory / "episode_3.hdf5", 30, outcome="failure", seed=13)
    learning.train_policy(
        dataset_directory, tmp_path / "policy", str(write_recipe(tmp_path)), steps=2, seed=5
    )
    printed = capsys.readouterr()
    assert "Skipping episode_3.hdf5: its outcome is 'failure'" in printed.err
    assert "no better than staying still" in printed.out
    spec = read_spec(tmp_path / "policy")
    assert (spec.cameras, spec.render_size) == (("top", "angle"), (48, 64))
    assert (spec.gripper, spec.look, spec.rate_hz) == ("calibrated", "fast", 50)
    assert spec.training.model_dump() == {
        "recipe": "tiny",
        "seed": 5,
        "steps": 2,
        "episodes": 3,
        "task": "transfer_cube",
        "placement_seeds": (10, 11, 12),
        "started_from": None,
    }
    assert (tmp_path / "policy.run" / "training.png").read_bytes().startswith(b"\x89PNG")
    assert str(tmp_path) not in (tmp_path / "policy" / "policy.json").read_text()


def test_statistics_come_from_the_training_split(tmp_path):
    (dataset_directory := tmp_path / "data").mkdir()
    record_episode(dataset_directory / "episode_0.hdf5", 1, offset=1)
    record_episode(dataset_directory / "episode_1.hdf5", 1, offset=3)
    run_training(dataset_directory)
    normalizer = load_model(tmp_path / "policy").action_normaliser
    assert normalizer.mean[0].item() in (1, 3)
    assert normalizer.std[0].item() == pytest.approx(0.01)


def test_one_episode_is_trained_on_and_none_held_out(tmp_path):
    (dataset_directory := tmp_path / "data").mkdir()
    record_as_original(dataset_directory / "episode_0.hdf5", 5, sim=False)
    assert run_training(dataset_directory) is None
    spec = read_spec(tmp_path / "policy")
    assert (spec.gripper, spec.look) == ("legacy", None)


@pytest.mark.skipif(torch.cuda.is_available(), reason="GPU kernels sum in no fixed order")
def test_a_seed_repeats_a_run(dataset_directory):
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        run_training(dataset_directory, name, seed)
    a, b, c = (read_spec(dataset_directory.parent / name).weights_sha256 for name in "abc")
    assert a == b != c


def interrupt_after(steps, monkeypatch):
    """Raise KeyboardInterrupt after `steps`, and save the state after every fourth step."""
    record_step = run_directory.RunDirectory.record_step

    def record_then_stop(directory, trainer, report):
        directory._next_save_time = float("inf") if len(trainer.losses) % 4 else 0
        record_step(directory, trainer, report)
        if len(trainer.losses) == steps:
            raise KeyboardInterrupt

    monkeypatch.setattr(run_directory.RunDirectory, "record_step", record_then_stop)


@pytest.mark.skipif(torch.cuda.is_available(), reason="GPU kernels sum in no fixed order")
@pytest.mark.parametrize("backbone_rate", [0, 1e-3])
def test_an_interrupted_run_resumes_exactly(
    dataset_directory, tmp_path, monkeypatch, capsys, backbone_rate
):
    recipe = {
        "architecture": ACT_CONFIG["architecture"] | {"dropout": 0.1},
        "backbone_learning_rate": backbone_rate,
        "qpos_noise": 0.1,
        "steps": 20,
    }
    run_training(dataset_directory, "uninterrupted", **recipe)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(11, patch)
        run_training(dataset_directory, **recipe)
    assert_rejected(dataset_directory, "differs in: steps, seed", seed=3, **recipe | {"steps": 21})
    record_episode(extra := dataset_directory / "episode_3.hdf5", 7)
    assert_rejected(dataset_directory, "differs in: episodes", **recipe)
    extra.unlink()
    run_training(dataset_directory, **recipe)
    assert "Resuming after step 8" in capsys.readouterr().err
    assert read_spec(tmp_path / "policy") == read_spec(tmp_path / "uninterrupted")
    logs = [
        EventAccumulator(str(tmp_path / f"{name}.run"), purge_orphaned_data=False).Reload()
        for name in ("policy", "uninterrupted")
    ]
    resumed, expected = ({(e.step, e.value) for e in log.Scalars("train/loss")} for log in logs)
    assert resumed == expected and len(expected) == 2
    assert not (tmp_path / "policy.run" / "state.pt").exists()


def test_a_corrupt_state_is_reported(dataset_directory, tmp_path):
    (tmp_path / "policy.run").mkdir()
    (tmp_path / "policy.run" / "state.pt").write_bytes(b"PK\3\4 cut short")
    assert_rejected(dataset_directory, r"state\.pt is damaged")


def test_two_trainings_do_not_share_a_destination(dataset_directory, tmp_path):
    other = run_directory.RunDirectory(tmp_path / "policy", {})
    other.open()
    assert_rejected(dataset_directory, "another training is writing")
    other.close()


@pytest.mark.skipif(torch.cuda.is_available(), reason="two ranks would need two GPUs")
def test_two_ranks_make_the_update_that_one_process_makes(dataset_directory, tmp_path, monkeypatch):
    """In float32: bfloat16 rounds the gradient of half a batch differently."""
    monkeypatch.setattr(loop, "should_use_bfloat16", lambda *_: False)
    (script := tmp_path / "float32.py").write_text(
        "from aloha_act.training import loop\n"
        "loop.should_use_bfloat16 = lambda *_: False\n"
        "from aloha_act.cli.main import main\n"
        "main()"
    )
    recipe = {"steps": 2, "qpos_noise": 0.1, "schedule": "constant"}
    run_training(
        dataset_directory,
        "start",
        **recipe | {"learning_rate": 1e-12, "backbone_learning_rate": 1e-12},
    )
    run_training(dataset_directory, "one", **recipe)
    torchrun = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [
        "train",
        dataset_directory,
        "--recipe",
        tmp_path / "tiny.yaml",
        "--out",
        tmp_path / "two",
    ]
    subprocess.run([sys.executable, "-m", *torchrun, script, *command], check=True)
    start, one, two = (
        torch.cat([tensor.flatten() for tensor in load_weights(tmp_path / name).values()])
        for name in ("start", "one", "two")
    )
    assert (two - one).norm() < 0.01 * (one - start).norm()


def test_fine_tuning_keeps_the_parents_config_weights_and_statistics(dataset_directory, tmp_path):
    save_checkpoint(create_tiny_model(cameras=("cam_high",)), parent := tmp_path / "parent")
    assert_rejected(dataset_directory, "no camera 'cam_high'", parent=parent)
    assert_rejected(
        dataset_directory, "one recorded camera for each", parent=parent, cameras=["top", "angle"]
    )
    learning.train_policy(
        dataset_directory, tmp_path / "policy", cameras="angle", steps=2, parent=str(parent)
    )
    spec, before, after = (
        read_spec(tmp_path / "policy"),
        load_weights(parent),
        load_weights(tmp_path / "policy"),
    )
    assert (spec.cameras, spec.chunk_size) == (("angle",), 10)
    assert spec.training.started_from == read_spec(parent).weights_sha256
    torch.testing.assert_close(after, before, atol=3e-5, rtol=0)
    assert not torch.equal(after["head.weight"], before["head.weight"])


def test_fine_tuning_to_other_gripper_values_rescales_only_the_grippers(tmp_path):
    (dataset_directory := tmp_path / "data").mkdir()
    record_as_original(dataset_directory / "episode_0.hdf5", 5, sim=False)
    save_checkpoint(create_tiny_model(cameras=("top",)), parent := tmp_path / "parent")
    run_training(dataset_directory, parent=parent)
    assert read_spec(tmp_path / "policy").gripper == "legacy"
    assert load_weights(tmp_path / "policy")["qpos_normaliser.mean"].tolist() == ([0] * 6 + [2]) * 2


def test_mixed_precision_follows_float32_and_saves_float32(dataset_directory, monkeypatch):
    errors = []
    for mixed in (False, True):
        monkeypatch.setattr(loop, "should_use_bfloat16", lambda *_, mixed=mixed: mixed)
        errors.append(run_training(dataset_directory, out=str(mixed)).policy)
    assert errors[0] != errors[1] == pytest.approx(errors[0], rel=0.05)
    saved = load_file(dataset_directory.parent / "True" / "model.safetensors")
    assert {tensor.dtype for tensor in saved.values()} == {torch.float32}


def test_the_backbone_starts_from_the_given_weights(dataset_directory, tmp_path):
    resnet = select_prefix("model.backbone.", ConformanceCase("lerobot_small").tensors)
    save_file(resnet, tmp_path / "resnet.safetensors")
    run_training(dataset_directory, backbone_weights=str(tmp_path / "resnet.safetensors"))
    stem = load_model(tmp_path / "policy").observation.vision.backbone.stem
    torch.testing.assert_close(stem.weight, resnet["conv1.weight"], atol=1e-4, rtol=0)


def test_missing_backbone_weights_are_named(dataset_directory):
    assert_rejected(
        dataset_directory,
        "ResNet-18 weights from 'no.safetensors'",
        backbone_weights="no.safetensors",
    )


def test_a_value_that_is_not_finite_is_reported(dataset_directory):
    with h5py.File(dataset_directory / "episode_1.hdf5", "r+") as file:
        file["action"][3:6, 2] = np.nan
    assert_rejected(dataset_directory, r"episode_1\.hdf5: action .* not finite")


def test_a_corrupt_frame_is_reported(dataset_directory):
    for path in dataset_directory.iterdir():
        with h5py.File(path, "r+") as file:
            file["observations/jpeg/spans/top"][:-1] = 0
    assert_rejected(dataset_directory, r"^\S+episode_\d\.hdf5: camera top, row")


def test_a_missing_camera_is_reported(dataset_directory):
    assert_rejected(dataset_directory, "no camera 'tpo'.*top, angle", cameras=["tpo"])
    record_episode(dataset_directory / "episode_3.hdf5", 5, cameras=["top"])
    assert_rejected(dataset_directory, r"episode_3\.hdf5: it has no camera 'angle'")


def test_conventions_are_not_mixed(dataset_directory):
    record_as_original(dataset_directory / "episode_3.hdf5", 5, sim=True)
    assert_rejected(
        dataset_directory, "its gripper is legacy, but that of episode_0", cameras=["top"]
    )


def test_a_directory_of_failures_is_rejected(tmp_path):
    (dataset_directory := tmp_path / "data").mkdir()
    record_episode(dataset_directory / "episode_0.hdf5", 5, outcome="failure")
    assert_rejected(dataset_directory, "no episode is usable")


def test_a_diverged_run_saves_nothing(dataset_directory):
    assert_rejected(dataset_directory, "diverged", learning_rate=1e30)


def test_a_misspelled_recipe_key_is_reported(dataset_directory):
    assert_rejected(dataset_directory, "unknown setting 'stpes'", stpes=5)


@pytest.mark.parametrize(("out", "message"), [("data", "exists"), ("tiny.yaml/a", "cannot write")])
def test_the_destination_is_checked_before_training(dataset_directory, out, message):
    assert_rejected(dataset_directory, message, out=out, steps=10**9)


@pytest.mark.parametrize("backbone_rate", [0, 1e-3])
def test_cameras_of_different_sizes_train_and_fine_tune(tmp_path, backbone_rate):
    (dataset_directory := tmp_path / "data").mkdir()
    for index in range(2):
        record_as_original(path := dataset_directory / f"episode_{index}.hdf5", 5, sim=False)
        with h5py.File(path, "r+") as file:
            file["observations/images/wrist"] = file["observations/images/top"][:, :40, :40]
    sizes = {"top": [24, 32], "wrist": [40, 16]}
    settings = {"camera_dropout": 0.5, "backbone_learning_rate": backbone_rate}
    run_training(dataset_directory, image_size=sizes, **settings)
    spec = read_spec(tmp_path / "policy")
    assert spec.image_sizes == {"top": (24, 32), "wrist": (40, 16)}
    assert spec.render_sizes == {"top": (48, 64), "wrist": (40, 40)}
    run_training(dataset_directory, "tuned", cameras=["wrist", "top"], parent=tmp_path / "policy")
    assert read_spec(tmp_path / "tuned").image_sizes == {"wrist": (24, 32), "top": (40, 16)}


def test_fine_tuning_rejects_other_joints(dataset_directory, tmp_path):
    description = RobotDescription(groups=[{"name": "right", "joints": ["a", "b"]}], rate_hz=50)
    save_checkpoint(create_tiny_model(description=description), parent := tmp_path / "parent")
    assert_rejected(dataset_directory, r"to fine-tune: right \(2 joints\)", parent=parent)
