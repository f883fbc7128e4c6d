"""Fashion-MNIST (Xiao et al., Zalando Research, MIT licence), from Debian's package."""

import gzip
import os
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist"))


def _read(kind, header):
    files = (FOLDER / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
    parts = (np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8)[header:] for file in files)
    return np.concatenate(list(parts))


def fashion_mnist():
    """The 60,000 training images and then the 10,000 test images, scaled to [0, 1]."""
    images = _read("images-idx3", 16).reshape(-1, 784).astype(np.float32) / 255
    return images, _read("labels-idx1", 8).astype(np.int64)
