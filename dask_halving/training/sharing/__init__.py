"""Fitting a group of candidates on one fold without doing the same work twice."""

from .external import Extent, external_bytes, fit_externally, fits_externally
from .group import fit_group, may_share, sharing_keys
from .job import Fitted, Job
from .memo import Memo
from .oob import check_out_of_bag, out_of_bag
from .resources import check_resource, is_size

__all__ = [
    "Extent",
    "Fitted",
    "Job",
    "Memo",
    "check_out_of_bag",
    "check_resource",
    "external_bytes",
    "fit_externally",
    "fit_group",
    "fits_externally",
    "is_size",
    "may_share",
    "out_of_bag",
    "sharing_keys",
]
