"""What this process has to work with: free memory, and perhaps a cluster."""


def free_memory() -> int:
    import psutil
    from distributed.system import MEMORY_LIMIT  # It knows of containers, but takes a while to import.

    return int(min(MEMORY_LIMIT - psutil.Process().memory_info().rss, psutil.virtual_memory().available))


def has_cluster() -> bool:
    import dask

    return bool(dask.config.get("scheduler", None) == "dask.distributed")


def spare_memory() -> int:
    """What an input may take when there is no budget. The fit needs the rest, and a cluster reads for itself."""
    return 0 if has_cluster() else free_memory() // 4
