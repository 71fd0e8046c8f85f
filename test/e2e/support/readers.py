"""Opens closed files with the NeXus readers that facilities use."""

import warnings
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401  (registers the bslz4 and zstd filters)
import nexusformat.nexus as nx
import scipp as sc
import scippnexus as snx
import silx.io
from silx.io import nxdata


def load_with_scippnexus(path: Path | str, group: str = "entry") -> sc.DataGroup:
    """Loads a whole group. Children that scippnexus cannot assemble become DataGroups."""
    with snx.File(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return file[group][()]


def find_silx_issues(group: h5py.Group) -> list[str]:
    return nxdata.NXdata(group).issues


def assert_readers_load(path: Path | str) -> None:
    """scippnexus and nexusformat read the whole file, and silx accepts each NXdata that a stream fills."""
    with snx.File(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert set(file[()]) == set(file)
    assert nx.nxload(str(path), recursive=True).tree

    def check_group(_: str, node: h5py.HLObject) -> None:
        if node.attrs.get("NX_class") == "NXdata" and "topic" in node.attrs:
            assert find_silx_issues(node) == [], node.name

    with silx.io.open(str(path)) as file:
        file.visititems(check_group)


def assert_default_plot(path: Path | str) -> str:
    """silx and nexusformat follow @default to one signal. Returns the original path of that dataset."""
    with h5py.File(path) as file:
        plot = nxdata.get_default(file)
        assert plot is not None, f"silx finds no valid default NXdata in {path}"
        assert len(plot.axes) == plot.signal.ndim
        shape, signal_path = plot.signal.shape, plot.signal.attrs.get("target", plot.signal.name)
        assert file[signal_path] == plot.signal
    root = nx.nxload(str(path))
    assert root.plottable_data.nxsignal.shape == shape
    assert len(root.plottable_data.nxaxes) == len(shape)
    return signal_path
