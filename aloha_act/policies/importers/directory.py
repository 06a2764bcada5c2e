"""Detects the format of a foreign checkpoint, and converts it."""

from pathlib import Path

from safetensors import SafetensorError

from aloha_act.common.errors import UserError
from aloha_act.common.settings import parse_settings
from aloha_act.datasets.rates import check_rate
from aloha_act.policies.checkpoint import build_model, check_destination, save_checkpoint
from aloha_act.policies.importers import columns, files, lerobot, original
from aloha_act.policies.importers.foreign import ForeignCheckpoint, ImportOptions
from aloha_act.policies.importers.weights import convert_weights, infer_architecture
from aloha_act.policies.model import ChunkModel
from aloha_act.policies.spec import PolicySpec
from aloha_act.robot.description import ALOHA_DESCRIPTION


def import_checkpoint(
    source: Path, output_directory: Path, options: ImportOptions
) -> tuple[PolicySpec, list[str]]:
    """Convert `source` and save it to `output_directory`. Return its spec and notices."""
    if options.rate_hz is not None:
        check_rate(options.rate_hz)
    check_destination(output_directory)
    try:
        weights_path = files.find_weights_file(source)
        checkpoint = _read_checkpoint(weights_path, options)
        model = _convert_checkpoint(checkpoint, options, source)
    except KeyError as error:
        raise UserError(f"{source}: not a complete ACT checkpoint: it lacks {error}") from None
    except (OSError, SafetensorError, ValueError, TypeError, AttributeError, IndexError) as error:
        raise UserError(f"{source}: the checkpoint is damaged: {error}") from None
    save_checkpoint(model, output_directory)
    return model.spec, [f"Read {weights_path}.", *checkpoint.notices]


def _read_checkpoint(weights_path: Path, options: ImportOptions) -> ForeignCheckpoint:
    directory = weights_path.parent
    has_config = (directory / files.CONFIG_FILE).is_file()
    if has_config and not (directory / original.STATS_FILE).is_file():
        lerobot.read_config(directory)  # names another policy type before its tensors are read
    tensors = files.read_tensors(weights_path)
    if f"model.{files.ORIGINAL_QUERY_KEY}" in tensors:
        return original.read_original(directory, tensors, options)
    if not has_config:
        raise UserError(f"{weights_path}: expected LeRobot's {files.CONFIG_FILE} in its directory")
    return lerobot.read_lerobot(directory, tensors, options)


def _convert_checkpoint(
    checkpoint: ForeignCheckpoint, options: ImportOptions, source: Path
) -> ChunkModel:
    columns.select_joint_columns(checkpoint, source)
    columns.validate_units(checkpoint.statistics, source)
    stored = infer_architecture(checkpoint.weights)
    architecture = stored | checkpoint.architecture
    if options.decoder_layer:
        is_first = options.decoder_layer == "first"
        architecture["decoder_layers"] = 1 if is_first else stored["decoder_layers"]
    if stored["decoder_layers"] > 1:
        checkpoint.notices.append(
            f"Actions come from decoder layer {architecture['decoder_layers']} of "
            f"{stored['decoder_layers']}, "
            + ("as --decoder-layer selects." if options.decoder_layer else "the last trained one.")
        )
    values = checkpoint.spec_values | {
        "architecture": architecture,
        "chunk_size": len(checkpoint.weights[files.LEROBOT_QUERY_KEY]),
        "render_size": checkpoint.spec_values["image_size"],
        "description": {
            "groups": ALOHA_DESCRIPTION.groups,
            "rate_hz": checkpoint.spec_values["rate_hz"],
        },
        "gripper": "legacy",
        "look": "gym",
    }
    del values["rate_hz"]
    spec = parse_settings(PolicySpec, values, source)
    state = convert_weights(checkpoint.weights, spec.architecture) | checkpoint.statistics
    return build_model(spec, state, source)
