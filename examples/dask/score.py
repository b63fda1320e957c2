"""Scores many images on a Dask cluster: `python score.py MODEL IMAGES.npy LABELS.npy`."""

import sys

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import nnkiln

CHUNK = 256


def classify(images, runner):
    (name,) = (port.name for port in runner.inputs)
    outputs = (runner.run({name: image[np.newaxis]}) for image in images)
    return np.array([output["probabilities"].argmax() for output in outputs])


def main(model, images_path, labels_path):
    # This fills the cache, so that workers which share it need not compile again.
    runner = nnkiln.compile(model)
    images = da.from_array(np.load(images_path), chunks=(CHUNK, -1, -1))
    # Threads that share a runner take turns, so it is processes that add speed.
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        # Each worker unpickles the runner once.
        shared = client.scatter(runner, broadcast=True)
        labels = images.map_blocks(classify, shared, drop_axis=(1, 2), meta=np.empty(0, np.int64))
        np.save(labels_path, labels.compute())
    print(f"scored {len(images)} images")


if __name__ == "__main__":
    main(*sys.argv[1:])
