"""Rotations in three dimensions, as unit quaternions with the scalar last."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy.spatial import transform

from functrans._src.array.handle import Array, Composite
from functrans._src.array.promotion import without_derivative
from functrans._src.array.validation import invalid, require
from functrans._src.scipy.namespace import provides_class
from functrans._src.scipy.splines import floats

# Earlier releases read the quaternion off the matrix as it is.
_ORTHOGONALISES = np.lib.NumpyVersion(scipy.__version__) >= "1.15.2"


def _ending_in(x: Array, *shape: int) -> Array:
    if (x := floats(x)).shape[-len(shape) :] != shape:
        raise invalid(f"This rotation needs a shape that ends in {shape}, not {x.shape}")
    return x


def _even(square: Array, series: list[float], exact: Callable[[Array], Array]) -> Array:
    """An even function from the square of its argument. Near 0 its series keeps every derivative."""
    is_small = without_derivative(square) < 1e-3
    near = sum(c * square**k if k else c for k, c in enumerate(series))
    return np.where(is_small, near, exact(np.sqrt(np.where(is_small, 0.5, square))))


def _axes(seq: str) -> tuple[list[int], bool]:
    """Their numbers, and whether they turn with the body."""
    letters = seq.lower()
    is_valid = 0 < len(seq) < 4 and set(letters) <= set("xyz") and (seq.islower() or seq.isupper())
    if not is_valid or any(a == b for a, b in itertools.pairwise(letters)):
        raise invalid(f"`seq` must be up to three of x, y and z in one case, with no repeat, not {seq!r}")
    return ["xyz".index(letter) for letter in letters], seq.isupper()


class Rotation(Composite):
    def __init__(
        self, quat: Array, normalize: bool = True, copy: bool = True, scalar_first: bool = False
    ) -> None:
        quat = _ending_in(quat, 4)
        quat = np.roll(quat, -1, -1) if scalar_first else quat
        self._quat = quat / np.linalg.norm(quat, axis=-1, keepdims=True) if normalize else quat

    def parts(self) -> list[Array]:
        return [self._quat]

    @staticmethod
    def of(rotation: Any) -> "Rotation":
        return rotation if isinstance(rotation, Rotation) else Rotation(rotation.as_quat(), False)

    @staticmethod
    def from_quat(quat: Array, *, scalar_first: bool = False) -> "Rotation":
        return Rotation(quat, scalar_first=scalar_first)

    @staticmethod
    def from_rotvec(rotvec: Array, degrees: bool = False) -> "Rotation":
        half = _ending_in(rotvec, 3) * (math.pi / 360 if degrees else 0.5)
        square = np.sum(half * half, -1, keepdims=True)
        sinc = _even(
            square, [(-1) ** k / math.factorial(2 * k + 1) for k in range(6)], lambda x: np.sin(x) / x
        )
        cosine = _even(square, [(-1) ** k / math.factorial(2 * k) for k in range(6)], np.cos)
        return Rotation(np.concatenate([half * sinc, cosine], -1), False)

    @staticmethod
    def from_euler(seq: str, angles: Array, degrees: bool = False) -> "Rotation":
        (axes, is_intrinsic), angles = _axes(seq), floats(angles)
        angles = (
            angles[..., None]
            if len(axes) == 1 and angles.shape[-1:] != (1,)
            else _ending_in(angles, len(axes))
        )
        turns = [
            Rotation.from_rotvec(angles[..., i, None] * np.eye(3)[axis], degrees)
            for i, axis in enumerate(axes)
        ]
        whole, *rest = turns if is_intrinsic else turns[::-1]
        for turn in rest:
            whole = whole * turn
        return whole

    @staticmethod
    def from_matrix(matrix: Array) -> "Rotation":
        """That of the nearest orthogonal matrix, which Newton's method finds."""
        m = _ending_in(matrix, 3, 3)
        require(np.linalg.det(m) > 0, "A rotation matrix needs a positive determinant")
        for _ in range(7 * _ORTHOGONALISES):
            m = m / np.cbrt(np.linalg.det(m))[..., None, None]
            m = (m + np.linalg.inv(m).mT) / 2
        trace = np.trace(m, axis1=-2, axis2=-1)[..., None, None]
        spin = (m - m.mT)[..., [2, 0, 1], [1, 2, 0]][..., None, :]
        # Four times the outer product of the quaternion with itself. Its largest row is the most accurate.
        top = np.concatenate([m + m.mT + (1 - trace) * np.eye(3), spin.mT], -1)
        outer = np.concatenate([top, np.concatenate([spin, 1 + trace], -1)], -2)
        best = np.argmax(np.diagonal(without_derivative(outer), 0, -2, -1), -1)
        return Rotation(np.take_along_axis(outer, best[..., None, None], -2)[..., 0, :])

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Array:
        quat = self._quat * (np.where(self._quat[..., 3:] < 0, -1, 1) if canonical else 1)
        return np.roll(quat, 1, -1) if scalar_first else quat

    def as_matrix(self) -> Array:
        x, y, z, w = np.moveaxis(self._quat, -1, 0)
        rows = [
            [x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)],
            [2 * (x * y + z * w), y * y - x * x - z * z + w * w, 2 * (y * z - x * w)],
            [2 * (x * z - y * w), 2 * (y * z + x * w), z * z - x * x - y * y + w * w],
        ]
        return np.stack([np.stack(row, -1) for row in rows], -2)

    def as_rotvec(self, degrees: bool = False) -> Array:
        quat = self.as_quat(canonical=True)
        series = [math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(7)]  # of arcsin(x) / x
        square = np.sum(quat[..., :3] ** 2, -1, keepdims=True)
        ratio = _even(square, series, lambda x: np.arctan2(x, quat[..., 3:]) / x)
        return quat[..., :3] * ratio * (360 / math.pi if degrees else 2)

    def as_euler(self, seq: str, degrees: bool = False) -> Array:
        """NaN at gimbal lock, where the angles are not determined."""
        axes, is_intrinsic = _axes(seq)
        if len(axes) != 3:
            raise invalid(f"`seq` must name three axes, not {seq!r}")
        i, j, last = axes[::-1] if is_intrinsic else axes
        k, sign, m = 3 - i - j, 1 if (j - i) % 3 == 1 else -1, np.moveaxis(self.as_matrix(), (-2, -1), (0, 1))
        if last == i:
            first, third = (m[i, j], sign * m[i, k]), (m[j, i], -sign * m[k, i])
            second = (np.hypot(*first), m[i, i])
        else:
            first, third = (sign * m[k, j], m[k, k]), (sign * m[j, i], m[i, i])
            second = (-sign * m[k, i], np.hypot(*first))
        angles = np.stack(
            [np.arctan2(*pair) for pair in (first, second, third)[:: -1 if is_intrinsic else 1]], -1
        )
        return angles * np.where(np.hypot(*first) < 1e-7, np.nan, 180 / math.pi if degrees else 1)[..., None]

    def apply(self, vectors: Array, inverse: bool = False) -> Array:
        matrix = (self.inv() if inverse else self).as_matrix()
        return np.sum(matrix * _ending_in(vectors, 3)[..., None, :], -1)

    def inv(self) -> "Rotation":
        return Rotation(self._quat * np.array([-1, -1, -1, 1]), False)

    def magnitude(self) -> Array:
        return np.linalg.norm(self.as_rotvec(), axis=-1)

    def __mul__(self, other: Any) -> "Rotation":
        (u, a), (v, b) = ((r._quat[..., :3], r._quat[..., 3:]) for r in (self, Rotation.of(other)))
        return Rotation(
            np.concatenate([a * v + b * u + np.cross(u, v), a * b - np.sum(u * v, -1, keepdims=True)], -1)
        )

    def __rmul__(self, other: Any) -> "Rotation":
        return Rotation.of(other) * self

    @property
    def single(self) -> bool:
        return bool(self._quat.ndim == 1)

    def __len__(self) -> int:
        return len(self._quat[..., 0])

    def __getitem__(self, key: Any) -> "Rotation":
        return Rotation(self._quat[(*(key if type(key) is tuple else [key]), slice(None))], False)


provides_class(
    transform.Rotation, Rotation, Rotation.of, "quaternions, matrices, rotation vectors and Euler angles"
)
