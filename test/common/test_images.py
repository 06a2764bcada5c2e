import cv2
import numpy as np
import pytest

from aloha_act.common import images


@pytest.mark.parametrize("rgb_flag", [images._IMREAD_RGB, None], ids=["installed", "before_4.11"])
def test_decoding_gives_the_pixels_of_opencvs_bgr_decoder(monkeypatch, rgb_flag):
    """Stored checkpoints were trained on these pixels."""
    monkeypatch.setattr(images, "_IMREAD_RGB", rgb_flag)
    jpeg = images.encode_jpeg(np.random.default_rng(0).integers(0, 256, (37, 51, 3), np.uint8), 85)
    bgr = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    np.testing.assert_array_equal(images.decode_jpeg(jpeg), bgr[..., ::-1])
    np.testing.assert_array_equal(images.decode_jpeg(jpeg, swap_red_blue=True), bgr)
