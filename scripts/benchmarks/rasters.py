"""`dkmeans fit` of a GeoTIFF under `--memory 1GB`, beside the same pixels in Zarr, with the same tiles and codec."""

import numpy as np

from benchmarks.harness import DKMEANS, Table, megabytes, ratio, run_command, seconds, show
from benchmarks.harness.stores import read_summary

SIDES = {"250MB": 4096, "4GB": 16384}
"""By the size of the decoded pixels. Compressed, they take about four fifths of that."""
BANDS, TILE, K = 8, 512, 8


def write_scene(folder, side):
    """Patches of K covers with noise, as 16-bit bands."""
    import rasterio
    import zarr

    random = np.random.default_rng(0)
    covers = random.integers(500, 5000, (BANDS, K), np.uint16)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_800_000)}
    layout = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "bigtiff": "yes"}
    codec = {"compress": "zstd", "zstd_level": 1}
    array = zarr.create_array(
        folder / "scene.zarr",
        shape=(side, side, BANDS),
        dtype=np.uint16,
        chunks=(TILE, TILE, BANDS),
        compressors=zarr.codecs.ZstdCodec(level=1),
        dimension_names=("y", "x", "band"),
    )
    with rasterio.open(
        folder / "scene.tif", "w", "GTiff", side, side, BANDS, dtype="uint16", **place, **layout, **codec
    ) as file:
        for top in range(0, side, TILE):
            patches = random.integers(0, K, (TILE // 16, side // 16)).repeat(16, 0).repeat(16, 1)
            strip = covers[:, patches] + random.integers(0, 400, (BANDS, TILE, side), np.uint16)
            file.write(strip, window=((top, top + TILE), (0, side)))
            array[top : top + TILE] = strip.transpose(1, 2, 0)


def time_fit(path, *reading):
    result = path.with_name(f"result{path.suffix}-folder")
    taken = run_command([DKMEANS, "fit", path, *reading, "-k", K, "--memory", "1GB", "-o", result])
    summary = read_summary(result)
    return {
        "seconds": taken["seconds"],
        "peak": taken["peak"],
        "reads": summary["reads"],
        "inertia": summary["inertia"],
    }


def run(bench):
    if not (names := [name for name in SIDES if bench.wants(name)]):
        return
    columns = (
        "pixels",
        "GeoTIFF",
        "peak memory",
        "reads",
        "Zarr",
        "its peak memory",
        "Zarr over GeoTIFF",
        "same inertia",
    )
    table = Table(f"A whole default fit of {BANDS} bands under --memory 1GB, K={K}", *columns)
    with bench.scratch() as folder:  # So that neither side compiles the kernels.
        bench.prepare(write_scene, folder, SIDES["250MB"])
        bench.prepare(time_fit, folder / "scene.tif")
    for name in names:
        with bench.scratch() as folder:
            bench.prepare(write_scene, folder, SIDES[name])
            store = bench.ours(time_fit, folder / "scene.zarr", "--feature-dims", "band")
            raster = bench.ours(time_fit, folder / "scene.tif")
        costs = seconds(raster), megabytes(raster["peak"]), show(raster["reads"], "{:.2f}")
        is_same = "yes" if raster["inertia"] == store["inertia"] else "no"
        table.row(name, *costs, seconds(store), megabytes(store["peak"]), ratio(store, raster), is_same)
