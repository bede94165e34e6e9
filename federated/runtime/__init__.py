"""An in-process execution context for TFF computations that counts their traffic.

`tff_tree` reads a computation once and turns it into a `plan`: segments of server instructions,
client instructions and folds (aggregations). `execution` runs a plan. It takes each client through
a whole segment at a time, so that its values are aggregated and freed before the next one starts.
"""
