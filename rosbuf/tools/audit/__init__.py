"""`rosbuf audit`: finds the copies in a node by reading its source.

`program` runs a file on the stand-in values of `values`, through `statements` and `expressions`. Calls that
leave the file go to `rules`, which write what they see into the `ledger`.
"""
