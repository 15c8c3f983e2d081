"""Fits y = 2a - 3b with mirrored weights. Each worker draws data of its own."""

import json
import os
import socket
from pathlib import Path

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()  # reads TF_CONFIG
index = strategy.cluster_resolver.task_id
tf.random.set_seed(index)
with strategy.scope():
    weights = tf.Variable(tf.zeros([2, 1]), aggregation=tf.VariableAggregation.MEAN)


def step():
    inputs = tf.random.normal([32, 2])
    targets = inputs @ [[2.0], [-3.0]] + tf.random.normal([32, 1], stddev=0.1)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((inputs @ weights - targets) ** 2)
    weights.assign_sub(0.2 * tape.gradient(loss, weights))


def from_every_replica(row):
    return strategy.gather(strategy.run(lambda: tf.identity([row])), axis=0).numpy().tolist()


train = tf.function(lambda: strategy.run(step))
for _ in range(40):
    train()

host = os.environ.get("NODE_NAME", socket.gethostname())
hosts = [bytes(row).decode().strip() for row in from_every_replica(list(host.encode().ljust(253)))]
learned = from_every_replica(weights.numpy()[:, 0])
if index == 0:
    ranks = [{"host": host, "weights": row} for host, row in zip(hosts, learned, strict=True)]
    Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps({"ranks": ranks}))
