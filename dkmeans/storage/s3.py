"""S3 through s3fs, with one layer of retries and one request for each read."""

from typing import Any

from s3fs import S3FileSystem  # type: ignore[import-untyped]


class _S3(S3FileSystem):  # type: ignore[misc]
    retries = 1  # botocore repeats a request that fails. s3fs would repeat all those attempts, up to 25 times.

    async def _cat_file(self, *args: Any, **options: Any) -> Any:
        """Without the request for the size by which s3fs decides whether to download in parts."""
        return await super()._cat_file(*args, **{"max_concurrency": 1, **options})

    async def _info(self, path: str, *args: Any, **options: Any) -> Any:
        try:
            return await super()._info(path, *args, **options)
        except PermissionError:
            # An answer to HEAD has no body. One to GET says whether access is denied or only the clock is wrong.
            if self.split_path(path)[1]:
                await self._cat_file(path, start=0, end=1)
            raise


def open_s3(url: str) -> tuple[S3FileSystem, str]:
    """The file system of a URL, and its path there."""
    # This mode makes five attempts in about eight seconds. The standard one gives up within a fraction of a second.
    retries = {"retries": {"mode": "legacy"}}
    filesystem = _S3(use_listings_cache=False, config_kwargs=retries, **_S3._get_kwargs_from_urls(url))
    return filesystem, _S3._strip_protocol(url)
