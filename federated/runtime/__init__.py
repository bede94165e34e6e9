"""An in-process execution context for TFF computations that counts their traffic.

`tff_tree` reads a computation once and lays it out as a `plan`: stages of server steps, client
steps and folds. `execution` runs a plan, taking each client through a whole stage at a time, so
that a client's values are folded and freed before the next client starts.
"""
