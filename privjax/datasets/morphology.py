"""Plain and fractured digits, and their measurements, after Castro et al. (2019)."""

import functools

import numpy as np
from scipy import ndimage
from skimage import morphology

SCALE = 4
SLANT_CLASSES = np.array(["left", "neutral", "right"])
_CUTS = 3
_CUT_RADIUS = 3.35  # In fine pixels: a cut is about 1.5 coarse ones thick.
_CLEARANCE = 2 * SCALE  # From the skeleton's tips and forks.
_OVERSHOOT = 0.5 * SCALE  # Beyond the edge of the stroke.


def plain_and_fractured(digits: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Both versions of 28 x 28 byte images. They go through the same up- and downscaling."""
    rng, shapes = np.random.default_rng(seed), binarise(digits)
    return _shrink(shapes), _shrink(np.stack([_fracture(shape, rng) for shape in shapes]))


def binarise(digits: np.ndarray) -> np.ndarray:
    """Enlarged `SCALE` times and smoothed, then cut halfway between darkest and lightest."""
    enlarge, _, blur = _resampling()
    fine = np.clip(enlarge @ digits.astype(np.float32) @ enlarge.T, 0, 255)
    fine = np.floor(blur @ fine @ blur.T)
    return (fine > 0) & (
        fine >= (fine.min(axis=(1, 2), keepdims=True) + fine.max(axis=(1, 2), keepdims=True)) / 2
    )


def measure(digits: np.ndarray) -> dict[str, np.ndarray]:
    """Each digit's area, stroke thickness and slant, in pixels and radians."""
    shapes = binarise(digits)
    depths = (ndimage.distance_transform_edt(s)[morphology.skeletonize(s)] for s in shapes)
    return {
        "area": shapes.sum(axis=(1, 2)) / SCALE**2,
        "thickness": np.array([2 * depth.mean() / SCALE for depth in depths]),
        "slant": np.arctan(shear(digits)),
    }


def shear(digits: np.ndarray) -> np.ndarray:
    """Morpho-MNIST's own slant: how far the ink moves to the right per pixel of height."""
    ink = digits / np.maximum(digits.sum(axis=(1, 2), keepdims=True, dtype=np.float32), 1)
    grids = np.indices(digits.shape[1:], np.float32)
    row, column = (grid - (ink * grid).sum(axis=(1, 2), keepdims=True) for grid in grids)
    return -(ink * row * column).sum(axis=(1, 2)) / ((ink * row**2).sum(axis=(1, 2)) + 1e-9)


def biswas_slant(digits: np.ndarray) -> np.ndarray:
    """The angle behind Biswas et al.'s released labels, from moments about pixel (14, 14)."""
    row, column = np.indices(digits.shape[1:]) - 14.0
    return np.arctan2(-np.tensordot(digits, row * column), np.tensordot(digits, column**2))


def slant_class(slant: np.ndarray) -> np.ndarray:
    """Eq. 5 of Biswas et al., as indices into `SLANT_CLASSES`."""
    return (slant > -0.3).astype(int) + (slant >= 0.3)


@functools.cache
def _resampling() -> tuple[np.ndarray, ...]:
    """Cubic enlarging, cubic shrinking and smoothing are linear along each axis: three matrices."""
    zoom = functools.partial(ndimage.zoom, order=3, mode="mirror", grid_mode=True)
    enlarge = np.stack([zoom(unit, SCALE) for unit in np.eye(28)], axis=1)
    shrink = np.stack([zoom(unit, 1 / SCALE) for unit in np.eye(28 * SCALE)], axis=1)
    blur = ndimage.gaussian_filter1d(np.eye(28 * SCALE), SCALE / 3, axis=0, mode="reflect")
    return tuple(matrix.astype(np.float32) for matrix in (enlarge, shrink, blur))


def _shrink(shapes: np.ndarray) -> np.ndarray:
    _, shrink, blur = _resampling()
    coarse = (shrink @ blur) @ shapes.astype(np.float32) @ (shrink @ blur).T
    return (255 * np.clip(coarse, 0, 1) + 1e-3).astype(np.uint8)


def _fracture(shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Cut across the stroke at a few points of the skeleton."""
    skeleton = morphology.skeletonize(shape)
    points, ink = np.argwhere(skeleton), np.argwhere(shape)
    if not len(points):
        return shape
    apart = np.abs(points[:, None] - points[None]).max(axis=2)
    joints = points[(apart == 1).sum(axis=1) != 2]
    clear = (np.square(points[:, None] - joints[None]).sum(axis=2) > _CLEARANCE**2).all(axis=1)
    edge = np.argwhere(ndimage.binary_dilation(shape) & ~shape)
    result = shape.copy()
    for index in rng.choice(np.flatnonzero(clear) if clear.any() else len(points), _CUTS):
        centre, near = points[index], points[apart[index] <= 2 * SCALE]
        across = np.linalg.eigh((near - near.mean(axis=0)).T @ near)[1][:, 0]
        reach = np.linalg.norm(edge - centre, axis=1).min() + _OVERSHOOT
        nearest = centre + np.clip((ink - centre) @ across, -reach, reach)[:, None] * across
        result[tuple(ink[np.linalg.norm(ink - nearest, axis=1) <= _CUT_RADIUS].T)] = False
    return result
