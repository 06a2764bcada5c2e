"""Writes small datasets in LeRobot's layouts, independently of the package's export."""

import json

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aloha_act.robot.description import ALOHA_DESCRIPTION

JOINT_NAMES = list(ALOHA_DESCRIPTION.joint_names)
ROW_COUNTS = 7, 12, 9
TASKS = "fold the towel", 'öffne den Becher, "langsam"'
CAMERA_KEY = "observation.images.cam_high"
V2_PATHS = {
    "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
    "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
}
V3_PATHS = {
    "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
    "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}


def create_states(episode_index, column_count=14):
    rows = np.arange(ROW_COUNTS[episode_index])[:, None]
    return (0.1 * episode_index + 0.005 * rows + 0.01 * np.arange(column_count)).astype(np.float32)


def create_frame(episode_index, row):
    """Return a red upper half. Below it, two gray levels encode `row` and `episode_index`."""
    image = np.full((32, 64, 3), (220, 20, 20), np.uint8)
    image[16:, :32], image[16:, 32:] = 20 + 16 * row, 40 + 60 * episode_index
    return image


def write_video(path, frames, fps=30):
    """Write H.264 with B-frames, and with key frames that are not at the episodes' starts."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as video:
        stream = video.add_stream("h264", fps, {"crf": "10", "g": "5", "sc_threshold": "0"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        video.mux(stream.encode())


def write_table(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=5)


def write_dataset(
    root, version="v3.0", storage="video", names=JOINT_NAMES, get_states=create_states, **info
):
    """Write three episodes at 30 Hz. `storage` is "video", ".png" or ".jpg"."""
    is_v3, fps = version == "v3.0", 30
    paths = V3_PATHS if is_v3 else V2_PATHS
    records, tables, all_frames = [], [], []
    for index, row_count in enumerate(ROW_COUNTS):
        states, frames = get_states(index), [create_frame(index, row) for row in range(row_count)]
        columns = {
            "observation.state": list(states),
            "action": list(states + np.float32(0.002)),
            "timestamp": (np.arange(row_count) / fps).astype(np.float32),
            "episode_index": [index] * row_count,
            "task_index": [index % 2] * row_count,
        }
        if storage != "video":
            encoded = (cv2.imencode(storage, frame[..., ::-1])[1].tobytes() for frame in frames)
            columns[CAMERA_KEY] = [{"bytes": data, "path": "frame"} for data in encoded]
        tables.append(pa.table(columns))
        records.append({"episode_index": index, "length": row_count})
        if is_v3:
            for prefix in ("data", f"videos/{CAMERA_KEY}"):
                records[-1] |= {f"{prefix}/chunk_index": 0, f"{prefix}/file_index": 0}
            records[-1][f"videos/{CAMERA_KEY}/from_timestamp"] = len(all_frames) / fps
            all_frames += frames
            records[-1][f"videos/{CAMERA_KEY}/to_timestamp"] = len(all_frames) / fps
        else:
            fields = {"episode_chunk": index // 2, "episode_index": index, "video_key": CAMERA_KEY}
            write_table(root / paths["data_path"].format(**fields), tables[-1])
            if storage == "video":
                write_video(root / paths["video_path"].format(**fields), frames)

    (root / "meta").mkdir(parents=True)
    if is_v3:
        fields = {"chunk_index": 0, "file_index": 0, "video_key": CAMERA_KEY}
        write_table(root / paths["data_path"].format(**fields), pa.concat_tables(tables))
        if storage == "video":
            write_video(root / paths["video_path"].format(**fields), all_frames)
        write_table(
            root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(records)
        )
        tasks = pa.table({"task_index": [0, 1], "__index_level_0__": TASKS})
        write_table(root / "meta/tasks.parquet", tasks)
    else:
        tasks = [{"task_index": index, "task": task} for index, task in enumerate(TASKS)]
        for name, rows in {"episodes": records, "tasks": tasks}.items():
            (root / f"meta/{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    joints = {"dtype": "float32", "shape": [states.shape[1]], "names": names}
    camera = {"dtype": "video" if storage == "video" else "image", "shape": [32, 64, 3]}
    defaults = {
        "codebase_version": version,
        "fps": float(fps),
        "robot_type": "aloha",
        "total_episodes": len(ROW_COUNTS),
        "chunks_size": 2,
        "features": {"observation.state": joints, "action": joints, CAMERA_KEY: camera},
    }
    (root / "meta/info.json").write_text(json.dumps(defaults | paths | info))
    return root
