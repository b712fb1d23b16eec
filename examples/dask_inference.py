"""Batch inference on a local Dask cluster. It needs `pip install distributed`.

Each worker is a process with one Dask thread and its own share of the cores for lanewise's threads.
"""

import numpy as np
from distributed import Client, LocalCluster

import lanewise as lw

WORKERS = 2


def build_network(rng):
    def weight(*shape):
        return rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))

    stem = lw.Conv(weight(32, 3, 3, 3), stride=2, padding=1, post=lw.relu)
    block = lw.Conv(weight(32, 32, 3, 3), padding=1, post=lambda y, skip: lw.relu(y + skip))
    return stem, block, lw.Linear(weight(10, 32))


def predict(network, images):
    stem, block, head = network
    features = stem(images)
    return head(lw.reduce(block(features, features), "mean", (2, 3)))


def main():
    rng = np.random.default_rng(0)
    network, batches = build_network(rng), rng.standard_normal((8, 4, 3, 32, 32), np.float32)
    threads = max(1, lw.get_num_threads() // WORKERS)
    options = {"threads_per_worker": 1, "env": {"LANEWISE_NUM_THREADS": str(threads)}, "dashboard_address": None}
    with LocalCluster(n_workers=WORKERS, **options) as cluster, Client(cluster) as client:
        print("threads in each worker:", list(client.run(lw.get_num_threads).values()))
        # Sent once, so that each worker packs the weights once.
        (shared,) = client.scatter([network], broadcast=True)
        scores = client.gather([client.submit(predict, shared, batch) for batch in batches])
    is_same = np.array_equal(scores, [predict(network, batch) for batch in batches])
    print(f"{len(np.concatenate(scores))} images; the same bits as in this process: {is_same}")


if __name__ == "__main__":
    main()
