"""Fits y = 2a - 3b: the chief schedules steps on the workers, and the weights live on a parameter server."""

import json
import os
import socket
import threading
from pathlib import Path

import tensorflow as tf

resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
print(f"{resolver.task_type} on {os.environ.get('NODE_NAME', socket.gethostname())}")

if resolver.task_type in ("worker", "ps"):
    tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol="grpc").join()
if resolver.task_type == "evaluator":
    threading.Event().wait()  # a real one would watch a volume for checkpoints, until it is stopped

strategy = tf.distribute.ParameterServerStrategy(resolver)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    weights = tf.Variable(tf.zeros([2, 1]))


@tf.function
def step():
    inputs = tf.random.normal([32, 2])
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((inputs @ weights - inputs @ [[2.0], [-3.0]]) ** 2)
    weights.assign_sub(0.1 * tape.gradient(loss, weights))


for _ in range(80):
    coordinator.schedule(step)
coordinator.join()
result = {"weights": weights.numpy()[:, 0].tolist(), "device": weights.device}
Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps(result))
