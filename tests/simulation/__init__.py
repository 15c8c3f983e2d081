"""Kubernetes faked at the HTTP boundary, on a virtual clock, with faults drawn from a seed.

`run.simulate` is the way in. Only `product.py` calls the package's lifecycle, and only `boundary.py` patches it.
"""
