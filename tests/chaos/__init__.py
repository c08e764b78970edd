"""The fault harness. docs/guarantees.md gives its method.

cluster    the processes and servers, and the schedulers that they run
jobs       the handlers, which write the ledger
faults     what is done to the cluster
verdict    the records, checked against the ledger
"""
