"""Noise in, new images out."""

from math import ceil, sqrt
from typing import Any

import numpy as np

from gpnas.data import sources
from gpnas.data.pretrained import locate
from gpnas.data.settings import DataSettings
from gpnas.spec.candidate import noise
from gpnas.spec.tasks import FID_BACKBONE
from gpnas.training.models.base import Model, to_score


class Generator(Model):
    task = "generation"

    def generate(self, count: int, seed: int = 0) -> np.ndarray:
        """count x height x width x channels, in 0..1."""
        return self.forward([noise(count, seed)])

    def grid(self, count: int = 100, seed: int = 0) -> np.ndarray:
        """Samples side by side, as one image."""
        columns = ceil(sqrt(count))
        images = np.pad(self.generate(count, seed), [(0, -count % columns), (1, 1), (1, 1), (0, 0)])
        return np.concatenate([np.concatenate(row, axis=1) for row in np.split(images, len(images) // columns)])

    def evaluate(self, data: Any, scores: tuple[str, ...] = ("fid", "frechet")) -> dict[str, Any]:
        """Against up to 1,000 images, drawn evenly. `fid` downloads Inception-v3, and takes minutes on a CPU."""
        from gpnas.training import frechet
        from gpnas.training.builder import Builder

        images = [image for part in to_score(sources.read(data, DataSettings(), False)) for image in part.images]
        count = min(len(images), frechet.SAMPLES)
        real = np.concatenate(list(self.stacks([images[at * len(images) // count] for at in range(count)])))
        source = self.catalogue[FID_BACKBONE].pretrained
        builder = Builder(self.catalogue, {FID_BACKBONE: locate(source)} if source and "fid" in scores else {})
        results, intervals = {}, {}
        for name in scores:
            extract = frechet.extractor(name, self.image_format.shape, builder)
            features = extract(real), extract(self.generate(count))
            results[name] = frechet.score(name, *features)
            intervals[name] = frechet.interval(name, *features, results[name])
        return {**results, "images": count, "intervals": intervals}

    def inputs(self, stack: np.ndarray) -> list[np.ndarray]:
        return [noise(len(stack), 0)]
