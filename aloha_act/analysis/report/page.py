"""Writes the viewer and its data as one HTML file, which loads nothing from anywhere."""

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from string import Template

from aloha_act.analysis.report.analysis import Analysis
from aloha_act.analysis.report.anomalies import MAX_TRACKING_ERROR_RAD, SLOW_DELAY_S
from aloha_act.analysis.report.samples import iterate_samples
from aloha_act.common.filesystem import atomic_write
from aloha_act.control.policy_commands import CLAMP_THRESHOLD_RAD

SCRIPTS = ("plot.js", "viewer.js", "report.js")


def write_page(analysis: Analysis, path: Path) -> None:
    timeline, diagnosis = analysis.timeline, analysis.diagnosis
    cameras = list(analysis.rig.cameras)
    run = {
        "name": analysis.bag.path.name,
        "summary": analysis.get_summary(),
        "facts": analysis.get_run_details(),
        "cameras": cameras,
        "limits": {
            "ages": sorted({analysis.rig.safety.max_age, *analysis.max_frame_ages.values()}),
            "delay": SLOW_DELAY_S,
            "clamp": CLAMP_THRESHOLD_RAD,
            "tracking": MAX_TRACKING_ERROR_RAD,
        },
        **timeline.to_json(),
    }
    anomaly_ticks = [tick for a in diagnosis.anomalies for tick in (a.first_tick, a.last_tick)]
    anomaly_ticks += [diagnosis.fault[0]] if diagnosis.fault else []
    head, tail = _render_template()
    with atomic_write(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as page:
        page.write(head + _embed_json("run", run))
        for sample in iterate_samples(analysis.bag, cameras, timeline, anomaly_ticks):
            page.write(_embed_json("sample", sample))
        page.write(tail)


def _render_template() -> list[str]:
    """Return the page's HTML before its data and after it."""
    script = "\n".join(map(_read_static_file, SCRIPTS))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    parts = {"style": _read_static_file("viewer.css"), "script": script, "script_hash": digest}
    return Template(_read_static_file("report.html")).substitute(parts).split("<!-- data -->")


def _read_static_file(name: str) -> str:
    return (files("aloha_act") / "console" / "static" / name).read_text(encoding="utf-8")


def _embed_json(kind: str, data: object) -> str:
    text = json.dumps(data).replace("<", "\\u003c")  # so that no text can close the element
    return f'<script type="application/json" class="{kind}">{text}</script>\n'
