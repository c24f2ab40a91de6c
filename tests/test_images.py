import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import privjax
from privjax import methods
from privjax.cli.main import main
from privjax.data.dataset import Dataset
from privjax.data.images import decode
from privjax.layers.cnn import Cnn

RNG = np.random.default_rng(0)
PICTURE = np.kron(RNG.integers(256, size=(4, 6, 3)), np.ones((14, 14, 1))).astype(np.uint8)


@pytest.fixture
def bars(monkeypatch):
    """Images with a bar on the left or the right, for a CNN that trains briefly."""
    monkeypatch.setattr("privjax.features.images._MAX_STEPS", 50)
    monkeypatch.setattr("privjax.features.images._BATCH", 8)
    y, images = np.arange(60) % 2, RNG.integers(60, size=(60, 28, 28)).astype(np.uint8)
    images[y == 0, :, 4:8] = images[y == 1, :, 20:24] = 255
    return images, y


def test_every_form_of_a_picture_gives_the_same_pixels(tmp_path):
    image, exif = Image.fromarray(PICTURE), Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise for display.
    image.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    image.convert("RGBA").save(tmp_path / "opaque.png")
    image.convert("P", palette=Image.Palette.ADAPTIVE).save(tmp_path / "palette.gif")
    forms = [*tmp_path.iterdir(), image, PICTURE / 255, PICTURE.astype(np.uint16) * 257]
    np.testing.assert_array_equal(decode(forms), decode([PICTURE] * 6))
    larger = decode([PICTURE.repeat(2, axis=0)]).astype(int)
    assert np.abs(larger - decode([PICTURE])).mean() < 2


def test_grey_is_one_channel_and_transparency_is_white(tmp_path):
    grey = PICTURE[..., 0]
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    pixels = decode([grey, np.dstack([grey] * 3), tmp_path / "deep.png"])
    assert pixels.shape == (3, 28, 28, 1)
    np.testing.assert_array_equal(pixels, pixels[[0, 0, 0]])
    assert (decode([np.zeros((9, 9, 4), np.uint8)]) == 255).all()


@pytest.mark.parametrize(
    "bad,message", [("gone.png", "gone.png"), (PICTURE * 1.0, "between 0 and 1"), (None, "shape")]
)
def test_an_unreadable_image_is_named(bad, message):
    with pytest.raises(ValueError, match=f"row 1 .*{message}"):
        decode([PICTURE, bad])


def test_training_and_release_use_the_same_convolution():
    pixels, cnn = decode([PICTURE]), Cnn(8, (0.5,) * 3)
    params = cnn.init(jax.random.key(0), pixels)
    maps = [
        cnn.apply(params, pixels, rngs=rngs, capture_intermediates=True)[1]["intermediates"][
            "second"
        ]
        for rngs in ({}, {"dropout": jax.random.key(1)})
    ]
    np.testing.assert_allclose(*(each["__call__"][0] for each in maps), atol=1e-2)


def test_the_cnn_never_sees_held_out_rows(bars):
    images, y = bars
    held = Dataset.of(images, y).hold_out(np.arange(60), 0)[1]
    changed = np.where(np.isin(np.arange(60), held)[:, None, None], 255 - images, images)
    first, second = (
        privjax.fit(x, y, method=methods.lr(width=4), steps=50) for x in (images, changed)
    )
    np.testing.assert_array_equal(first.transform(images), second.transform(images))


def test_a_column_of_paths_goes_through_the_command_line(bars, tmp_path):
    images, y = bars
    for index, image in enumerate(images):
        Image.fromarray(image).resize((28 + index, 40)).save(tmp_path / f"{index}.png")
    pd.DataFrame({"file": [f"{i}.png" for i in range(60)], "y": y}).to_csv(tmp_path / "a.csv")
    data, model = f"--data={tmp_path}/a.csv", tmp_path / "model"
    main(
        f"fit {data} --image=file --label=y --method=lr --steps=50 --noaudit --out={model}".split()
    )
    main(f"predict {data} --model={model} --out={tmp_path}/p.csv".split())
    assert (pd.read_csv(tmp_path / "p.csv").prediction == y).all()
    assert (privjax.load(model).predict(images) == y).all()
