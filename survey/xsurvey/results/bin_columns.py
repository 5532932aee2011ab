"""A store's values with one row a bin, read when they are asked for, since those of a large map do not fit at once."""

from collections.abc import Iterator, Mapping

import xarray as xr


class BinColumns(Mapping[str, xr.DataArray]):
    """The variables of `data`, which share their dimensions. An image's pixels follow each other row by row."""

    def __init__(self, data: xr.Dataset) -> None:
        self._data, self.count = data, data["status"].size

    def __getitem__(self, name: str) -> xr.DataArray:
        return self.part(name, slice(0, self.count))

    def __contains__(self, name: object) -> bool:
        return name in self._data.data_vars

    def __iter__(self) -> Iterator[str]:
        return map(str, self._data.data_vars)

    def __len__(self) -> int:
        return len(self._data.data_vars)

    def part(self, name: str, rows: slice) -> xr.DataArray:
        variable = self._data[name].variable
        width = variable.size // len(variable)
        # Xarray would keep what is read from the variable itself, but not from a slice of it.
        values = variable[rows.start // width : -(-rows.stop // width)].values.ravel()
        values = values[rows.start % width :][: rows.stop - rows.start]
        return xr.DataArray(values, dims="spectrum", name=name, attrs=variable.attrs)

    def blocks(self, size: int) -> Iterator[slice]:
        return (slice(start, min(start + size, self.count)) for start in range(0, self.count, size))
