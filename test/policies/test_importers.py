import json
import os
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load as load_bytes
from safetensors.torch import load_file, save_file
from support.conformance import ConformanceCase

from aloha_act import load_policy
from aloha_act.cli.learning import import_checkpoint
from aloha_act.common.errors import UserError
from aloha_act.inference.engines.base import CpuEngine, optimize_for_inference
from aloha_act.inference.policy import Policy
from aloha_act.policies.checkpoint import load_model
from aloha_act.policies.spec import read_spec

FLAGS = {"cameras": "top,angle", "image_size": "120x160", "heads": 8}
STATISTICS = "policy_preprocessor_step_3_normalizer_processor.safetensors"


@pytest.fixture(scope="module")
def original():
    return ConformanceCase("original_small")


@pytest.fixture(scope="module")
def lerobot():
    return ConformanceCase("lerobot_small")


def load_eager_policy(directory):
    """Load without compiling, which takes seconds for ResNet-18 and is left to one test."""
    model = optimize_for_inference(load_model(directory))
    return Policy(model, CpuEngine(model))


def assert_matches(case, source, load=load_eager_policy, **flags):
    output_directory = source.with_name("imported")
    import_checkpoint(source, output_directory, **flags)
    policy = load(output_directory)
    np.testing.assert_allclose(policy.predict(case.qpos, case.images), case.expected, atol=1e-5)
    assert (policy.spec.gripper, policy.spec.look) == ("legacy", "gym")


def assert_rejected(source, message, **flags):
    with pytest.raises(UserError, match=message):
        import_checkpoint(source, source.with_name("imported"), **flags)
    assert not source.with_name("imported").exists()


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def remove_processors(source):
    for path in source.glob("policy_*"):
        path.unlink()


def test_original_act_is_reproduced(original, tmp_path):
    load = partial(load_policy, precision="fp32")
    assert_matches(original, original.write_checkpoint(tmp_path / "source"), load, **FLAGS)


def test_lerobot_is_reproduced_from_a_training_run(lerobot, tmp_path):
    lerobot.write_checkpoint(tmp_path / "run" / "checkpoints" / "000100" / "pretrained_model")
    assert_matches(lerobot, tmp_path / "run")
    assert read_spec(tmp_path / "imported").rate_hz == 30


@pytest.mark.parametrize("oldest", [False, True])
def test_lerobot_with_statistics_in_the_weights_is_reproduced(lerobot, tmp_path, oldest):
    buffers = {}
    for key, tensor in load_file(
        lerobot.write_checkpoint(tmp_path / "current") / STATISTICS
    ).items():
        feature, _, statistic = key.rpartition(".")
        owner = "unnormalize_outputs" if feature == "action" else "normalize_inputs"
        buffers[f"{owner}.buffer_{feature.replace('.', '_')}.{statistic}"] = tensor
    source = lerobot.write_checkpoint(tmp_path / "source", **buffers)
    remove_processors(source)
    if oldest:
        shapes = {f"observation.images.{name}": [3, 120, 160] for name in lerobot.images}
        shapes["observation.state"] = [14]
        config = {
            "input_shapes": shapes,
            "input_normalization_modes": dict.fromkeys(shapes, "mean_std"),
            "output_normalization_modes": {"action": "mean_std"},
            "n_heads": 8,
            "pre_norm": False,
        }
        (source / "config.json").write_text(json.dumps(config))
    assert_matches(lerobot, source)


def test_lerobot_inputs_that_its_act_never_reads_are_ignored(lerobot, tmp_path):
    config = lerobot.write_checkpoint(tmp_path / "source") / "config.json"
    effort = {"observation.effort": {"type": "STATE", "shape": [14]}}
    edit_json(config, input_features=json.loads(config.read_text())["input_features"] | effort)
    assert_matches(lerobot, config.parent)


def test_cameras_that_lerobot_renames_keep_the_robots_names(lerobot, tmp_path):
    path = lerobot.write_checkpoint(tmp_path / "source") / "policy_preprocessor.json"
    renaming = '"rename_map": {"observation.images.cam_high": "observation.images.top"}'
    path.write_text(path.read_text().replace('"rename_map": {}', renaming))
    import_checkpoint(path.parent, tmp_path / "imported")
    assert read_spec(tmp_path / "imported").cameras == ("cam_high", "angle")


def test_a_checkpoint_of_trossens_gripper_readings_is_rejected(original, tmp_path):
    path = original.write_checkpoint(tmp_path / "source") / "dataset_stats.pkl"
    stats = pickle.loads(path.read_bytes())
    stats["qpos_mean"][[6, 13]] = 77
    path.write_bytes(pickle.dumps(stats))
    assert_rejected(path.parent, "left_gripper averages 77", **FLAGS)


def test_lerobot_never_runs_unnormalized(lerobot, tmp_path):
    remove_processors(source := lerobot.write_checkpoint(tmp_path / "source"))
    assert_rejected(source, "no mean of observation.images.top")


@pytest.mark.parametrize("missing", FLAGS)
def test_the_missing_flag_is_named(original, tmp_path, missing):
    flag = missing.replace("_", "-")
    source = original.write_checkpoint(tmp_path / "source")
    assert_rejected(source, rf"give --{flag} \([^()]*\)$", **(FLAGS | {missing: None}))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"heads": 4}, "--heads contradicts"),
        ({"image_size": "480x640"}, "--image-size contradicts"),
        ({"image_size": "480"}, "as in 480x640"),
        ({"cameras": "top"}, "one name for each"),
    ],
)
def test_flags_must_agree_with_the_files(lerobot, tmp_path, flags, message):
    assert_rejected(lerobot.write_checkpoint(tmp_path / "source"), message, **flags)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"type": "diffusion"}, "type = diffusion"),
        ({"feedforward_activation": "gelu"}, "feedforward_activation = gelu"),
        ({"replace_final_stride_with_dilation": True}, "dilation"),
        (
            {"normalization_mapping": dict.fromkeys(["VISUAL", "STATE", "ACTION"], "MIN_MAX")},
            "MIN_MAX",
        ),
        ({"input_features": {"observation.environment_state": {"shape": [7]}}}, "environment"),
    ],
)
def test_lerobot_variants_are_rejected_by_name(lerobot, tmp_path, change, message):
    edit_json((source := lerobot.write_checkpoint(tmp_path / "source")) / "config.json", **change)
    assert_rejected(source, message)


def test_an_unknown_processing_step_is_rejected_by_name(lerobot, tmp_path):
    source = lerobot.write_checkpoint(tmp_path / "source")
    edit_json(source / "policy_preprocessor.json", steps=[{"registry_name": "relative_actions"}])
    assert_rejected(source, "step relative_actions")


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"model.lang_embed_proj.weight": torch.zeros(1)}, "a language input"),
        ({"model.latent_proj.bias": torch.zeros(32)}, "vector-quantized"),
        ({"model.action_head.weight": torch.zeros(15, 64)}, "15 out"),
        ({"model.action_head.bias": torch.full([14], torch.nan)}, "not finite"),
    ],
)
def test_original_variants_are_rejected_by_name(original, tmp_path, tensors, message):
    assert_rejected(original.write_checkpoint(tmp_path / "source", **tensors), message, **FLAGS)


@pytest.mark.parametrize("name", ["policy_best.ckpt", "dataset_stats.pkl"])
def test_no_code_is_run(original, tmp_path, name):
    class MkdirPayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    source = original.write_checkpoint(tmp_path / "source")
    (source / name).write_bytes(pickle.dumps(MkdirPayload(), protocol=2))
    assert_rejected(source, name, **FLAGS)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", STATISTICS])
def test_a_truncated_file_is_one_error(lerobot, tmp_path, name):
    path = lerobot.write_checkpoint(tmp_path / "source") / name
    path.write_bytes(path.read_bytes()[:100])
    assert_rejected(path.parent, "damaged")


def test_a_directory_without_a_checkpoint_is_rejected(tmp_path):
    assert_rejected(tmp_path / "nothing", "not a directory with policy_best.ckpt")


def predict_imported(case, source, **flags):
    import_checkpoint(source, output_directory := source.with_name(f"{source.name}_out"), **flags)
    return load_eager_policy(output_directory).predict(case.qpos, case.images)


def edit_statistics(source, transform):
    """Replace each array of an original checkpoint's statistics with `transform(name, array)`."""
    path = source / "dataset_stats.pkl"
    statistics = pickle.loads(path.read_bytes())
    path.write_bytes(pickle.dumps({name: transform(name, v) for name, v in statistics.items()}))


def test_a_lerobot_rate_is_never_assumed(lerobot, tmp_path):
    source = lerobot.write_checkpoint(tmp_path / "source")
    (source / "train_config.json").unlink()
    assert_rejected(source, "rate is unknown.* --rate HZ")
    assert_rejected(source, "--rate is 0", rate=0)
    import_checkpoint(source, tmp_path / "imported", rate=25)
    assert read_spec(tmp_path / "imported").rate_hz == 25


@pytest.mark.parametrize(("rate", "expected"), [(None, 50), (30, 30)])
def test_the_original_rate_is_50_hz_unless_given(original, tmp_path, capsys, rate, expected):
    source = original.write_checkpoint(tmp_path / "source")
    import_checkpoint(source / "policy_best.ckpt", tmp_path / "imported", rate=rate, **FLAGS)
    spec = read_spec(tmp_path / "imported")
    assert (spec.rate_hz, spec.format_version) == (expected, 2)
    assert ("assumed to be 50 Hz" in capsys.readouterr().out) == (rate is None)


@pytest.mark.parametrize(
    ("is_last_trained", "option", "expected_count"),
    [(True, None, 3), (True, "first", 1), (False, "last", 3)],
)
def test_the_decoder_layer_is_detected_or_overridden(
    original, tmp_path, is_last_trained, option, expected_count
):
    biases = {"model.transformer.decoder.layers.2.norm3.bias": torch.full([64], 1e-6)}
    source = original.write_checkpoint(tmp_path / "source", **(biases if is_last_trained else {}))
    chunk = predict_imported(original, source, decoder_layer=option, **FLAGS)
    assert read_spec(tmp_path / "source_out").architecture.decoder_layers == expected_count
    assert np.allclose(chunk, original.expected, atol=1e-3) == (expected_count == 1)


def test_act_plus_plus_uses_each_cameras_backbone_and_drops_the_base(original, tmp_path, capsys):
    tensors = {
        name.replace("backbones.0.", "backbones.1."): tensor
        for name, tensor in original.tensors.items()
    }
    # Only the second backbone expects negated pixels, so its camera's statistics are negated below.
    tensors["model.backbones.1.0.body.conv1.weight"] = -original.tensors[
        "model.backbones.0.0.body.conv1.weight"
    ]
    for name, dimension in {
        "model.action_head.weight": 0,
        "model.action_head.bias": 0,
        "model.encoder_action_proj.weight": 1,
    }.items():
        tensors[name] = torch.cat([tensors[name], tensors[name].narrow(dimension, 3, 2)], dimension)
    source = original.write_checkpoint(tmp_path / "source", **tensors)
    edit_statistics(source, lambda name, v: np.append(v, [1, 1]) if "action" in name else v)
    assert_rejected(source, "1 names, expected 2", **FLAGS | {"cameras": "top"})

    import_checkpoint(source, tmp_path / "imported", **FLAGS)
    assert "the base is not driven" in capsys.readouterr().out
    model = optimize_for_inference(load_model(tmp_path / "imported"))
    assert model.spec.format_version == 3
    model.observation.vision.pixel_std[1] *= -1
    chunk = Policy(model, CpuEngine(model)).predict(original.qpos, original.images)
    np.testing.assert_allclose(chunk, original.expected, atol=1e-5)


def test_lerobots_key_names_of_2024_are_renamed(lerobot, tmp_path):
    path = lerobot.write_checkpoint(tmp_path / "source") / "model.safetensors"
    tensors = {
        name.replace("encoder_1d_feature_pos_embed", "encoder_robot_and_latent_pos_embed"): tensor
        for name, tensor in lerobot.tensors.items()
    }
    save_file(tensors, path)
    assert_matches(lerobot, path.parent)


def test_migrated_statistics_and_mixed_image_sizes_are_imported(lerobot, tmp_path):
    source = lerobot.write_checkpoint(tmp_path / "source")
    features = json.loads((source / "config.json").read_text())["input_features"]
    del features["observation.images.angle"]
    features["observation.images.cam_wrist"] = {"type": "VISUAL", "shape": [3, 160, 120]}
    edit_json(source / "config.json", input_features=features)
    statistics = load_bytes((source / STATISTICS).read_bytes())
    save_file(
        {name.replace("angle", "cam.wrist"): v for name, v in statistics.items()},
        source / STATISTICS,
    )
    import_checkpoint(source, tmp_path / "imported")
    model = load_model(tmp_path / "imported")
    assert model.spec.image_sizes == {"top": (120, 160), "cam_wrist": (160, 120)}
    expected_mean = statistics["observation.images.angle.mean"].flatten()
    torch.testing.assert_close(model.observation.vision.pixel_mean[1], expected_mean)


def test_shadow_motors_read_their_joints(lerobot, tmp_path):
    """An 18-column model is constructed to equal the 14-column one when shadows copy joints."""
    joints = torch.tensor([0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 8, 9, 9, 10, 11, 12, 13])
    shadows = torch.tensor([2, 4, 11, 13])
    tensors = {
        name: lerobot.tensors[name][joints].index_fill(0, shadows, 9)
        for name in ("model.action_head.weight", "model.action_head.bias")
    }
    source = lerobot.write_checkpoint(tmp_path / "source")
    std = load_file(source / STATISTICS)["observation.state.std"].clone()[joints]
    for layer in ("encoder_robot_state", "vae_encoder_robot_state", "vae_encoder_action"):
        name = f"model.{layer}_input_proj"
        weight = lerobot.tensors[f"{name}.weight"][:, joints]
        # Each motor gets half of the weight; a shadow's mean is 0.1 higher and its std is doubled.
        weight[:, shadows - 1] /= 2
        offset = weight[:, shadows] @ (0.1 / (2 * std[shadows]))
        tensors |= {
            f"{name}.weight": weight,
            f"{name}.bias": lerobot.tensors[f"{name}.bias"] + offset,
        }
    save_file(
        lerobot.tensors | {n: t.contiguous() for n, t in tensors.items()},
        source / "model.safetensors",
    )
    for path in source.glob("policy_*.safetensors"):
        statistics = load_bytes(path.read_bytes())
        for feature in ("observation.state", "action"):
            if f"{feature}.mean" in statistics:
                for name in (f"{feature}.mean", f"{feature}.std"):
                    statistics[name] = statistics[name][joints]
                statistics[f"{feature}.mean"][shadows] += 0.1
                statistics[f"{feature}.std"][shadows] *= 2
        save_file(statistics, path)
    assert_matches(lerobot, source)


@pytest.mark.parametrize(
    ("mean", "std", "message"), [(5, 4, "left_gripper averages 5"), (0.02, 0.015, "in metres")]
)
def test_grippers_in_other_units_are_rejected(original, tmp_path, mean, std, message):
    def replace_grippers(name, values):
        values[[6, 13]] = mean if name.endswith("mean") else std
        return values

    edit_statistics(source := original.write_checkpoint(tmp_path / "source"), replace_grippers)
    assert_rejected(source, message, **FLAGS)
