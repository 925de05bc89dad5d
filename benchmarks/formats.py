"""What other programs' files cost as results, against tuned rsync, on the race's slow link.

pip install h5py safetensors  # and gfortran must be there
python -m benchmarks.formats [--seed 1]
"""

import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import safetensors.numpy

from benchmarks import race, workloads

FORTRAN = """
real :: field(360, 360, 2)
open(1, file="in", access="stream"); read(1) field
open(2, file="out", form="unformatted", convert="{order}")
write(2) 1500, 360, 360; write(2) field(:, :, 1); write(2) "v"; write(2) field(:, :, 2)
end
"""


def hdf5(field: np.ndarray, **options: object) -> bytes:
    with h5py.File(file := io.BytesIO(), "w") as root:
        root.attrs["step"] = 1500
        for name, values in zip("uv", field, strict=True):
            root.create_dataset(name, data=values, **options)
    return file.getvalue()


def tensors(weights: np.ndarray, epoch: int) -> bytes:
    layers = {"hidden": weights[:360_000], "output": weights[360_000:]}
    return safetensors.numpy.save(layers, {"epoch": str(epoch), "note": "x" * epoch})


def npz(save, field: np.ndarray) -> bytes:
    save(file := io.BytesIO(), u=field[0], v=field[1])
    return file.getvalue()


def fortran(field: np.ndarray, order: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_bytes(field.tobytes())
        Path(folder, "a.f90").write_text(FORTRAN.format(order=order))
        subprocess.run("gfortran a.f90 && ./a.out", shell=True, cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def dump(seed: int) -> bytes:
    """As LAMMPS writes the positions of atoms."""
    rng, file = np.random.default_rng(seed), io.BytesIO()
    for step in range(8):
        file.write(b"ITEM: TIMESTEP\n%d\nITEM: ATOMS id type x y z\n" % step)
        for atom, place in enumerate(rng.uniform(0, 40, (6000, 3))):
            file.write(b"%d %d %g %g %g\n" % (atom + 1, atom % 2 + 1, *place))
    return file.getvalue()


def formats(rig: race.Rig, options) -> Iterator[race.Lap]:
    field = np.load(io.BytesIO(workloads.fields(options.seed)[0]))
    weights, made = workloads.checkpoints(options.seed), rig.far_home / "made"
    files = {
        "HDF5": [hdf5(field)],
        "HDF5, chunked": [hdf5(field, chunks=(90, 90))],
        "HDF5, with gzip inside": [hdf5(field, compression="gzip")],
        "safetensors, next epoch": [tensors(weights[0], 9), tensors(weights[1], 30)],
        ".npz": [npz(np.savez, field)],
        ".npz, compressed": [npz(np.savez_compressed, field)],
        "Fortran records": [fortran(field, "little_endian")],
        "Fortran records, big-endian": [fortran(field, "big_endian")],
        "a dump with header lines": [dump(options.seed)],
    }
    for number, (lap, versions) in enumerate(files.items()):
        # Each is alone, or it would take another's copy of the field as its base.
        for folder in (made, rig.far_home / "w/out", rig.work / "out"):
            (folder / f"file{number - 1}").unlink(missing_ok=True)
        for content in versions:
            if content is versions[-1]:
                yield race.Lap(None, "open")
            (made / f"file{number}").write_bytes(content)
        yield race.Lap(lap)


if __name__ == "__main__":
    race.COURSES["formats"] = formats
    sys.argv.insert(1, "formats")
    sys.exit(race.main())
