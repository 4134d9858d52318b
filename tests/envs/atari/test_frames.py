import cv2
import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from rlgrad.envs.atari.preprocessing import AreaResize, NearestResize

SCREEN = np.random.default_rng(0).integers(0, 256, (210, 160), dtype=np.uint8)


@given(st.integers(1, 210), st.integers(1, 160))
@example(84, 84)
@example(42, 42)
def test_area_resize_agrees_with_opencv(height, width):
    ours = AreaResize(SCREEN.shape, (height, width))(SCREEN)
    theirs = cv2.resize(SCREEN, (width, height), interpolation=cv2.INTER_AREA)
    assert np.abs(ours.astype(int) - theirs).max() <= 1


def test_nearest_resize_by_half_takes_every_second_pixel():
    assert np.array_equal(NearestResize(SCREEN.shape, (105, 80))(SCREEN), SCREEN[::2, ::2])
