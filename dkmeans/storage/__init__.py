"""Paths and URLs, with retries, and with names that hold no credentials. Used as `storage.NAME`."""

from dkmeans.storage.faults import *  # noqa: F403
from dkmeans.storage.listings import *  # noqa: F403
from dkmeans.storage.locations import *  # noqa: F403
