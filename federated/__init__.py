"""Everything federated, and the only importer of TensorFlow Federated (TFF).

Importing the package itself is cheap; its modules load TensorFlow.
"""
