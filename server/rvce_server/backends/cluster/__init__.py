"""The back end for batch schedulers, with no daemon of rvce's own.

`driver` is what the rest of rvce calls. It submits through `submitting` and learns what happened
through `poller`. What only one scheduler needs is in the folder named for its back end, which the
shared code reaches only through `dialect.load`.
"""
