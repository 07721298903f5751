"""Stands in for TensorFlow Serving, of which Debian, conda-forge and PyPI have no build.

It follows the default policy of that server's FileSystemStoragePathSource: of the base path's children whose names
parse as 64-bit integers, the highest is served, whether or not it is complete.
"""

import re


def served_version(base):
    numbered = [each.name for each in base.entries() if re.fullmatch(r"\s*-?[0-9]{1,18}\s*", each.name)]
    return max(numbered, key=int, default=None)


class ModelServer:
    """Loads and runs a version as that server does: in a session, by the tag `serve` and the signature's tensors."""

    def __init__(self, base):
        self._base = base

    def predict(self, columns):
        import tensorflow as tf

        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            graph = tf.compat.v1.saved_model.load(session, ["serve"], (self._base / served_version(self._base)).path)
            signature = graph.signature_def["serving_default"]
            feeds = {tensor.name: columns[name] for name, tensor in signature.inputs.items()}
            return session.run(signature.outputs["prediction"].name, feeds).ravel().tolist()
