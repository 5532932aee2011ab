"""Ways to damage or respell a FITS file. Each writes changed.fits beside it."""

import numpy as np
from astropy.io import fits

# None removes the card. Numbers may make another file that is just as sound, so they need not give the same result.
JUNK = [None, "", "'junk'", "T", "'NaN'", "1.2.3", "twice"]
NUMBERS = ["0", "-1", "1E30"]
COLUMN_CHANGES = {
    "removed": lambda column, values: None,
    "text": lambda column, values: fits.Column(column.name, "4A", array=["a"] * len(values)),
    "doubled": lambda column, values: fits.Column(column.name, f"{2 * values[0].size}D", array=np.c_[values, values]),
    "ragged": lambda column, values: fits.Column(column.name, "PD()", array=[[1.0, 2.0]] * len(values)),
    "flags": lambda column, values: fits.Column(column.name, "L", array=np.ones(len(values), bool)),
    "nan": lambda column, values: _like(column, np.full(values.shape, np.nan)),
    "infinite": lambda column, values: _like(column, np.full(values.shape, np.inf)),
    "huge": lambda column, values: _like(column, np.full(values.shape, 1e30)),
}


def _like(column, values):
    return fits.Column(column.name, f"{values[0].size}D", column.unit, array=values)


def cards_of(file):
    """Where each card with a value starts."""
    content = file.read_bytes()
    with fits.open(file) as hdus:
        spans = [(hdu.fileinfo()["hdrLoc"], hdu.fileinfo()["datLoc"]) for hdu in hdus]
    return [at for span in spans for at in range(*span, 80) if content[at + 8 : at + 10] == b"= "]


def with_card(file, at, value):
    content = bytearray(file.read_bytes())
    start = content[at : at + 10].decode()
    if value == "twice":  # in place of END, which moves on into the padding
        end = next(place for place in range(at, len(content), 80) if content[place : place + 4] == b"END ")
        if (end + 80) % 2880:
            content[end : end + 160] = (f"{start}{7:>20}".ljust(80) + "END".ljust(80)).encode()
    else:
        content[at : at + 80] = ("" if value is None else f"{start}{value:>20}").ljust(80).encode()
    (changed := file.with_name("changed.fits")).write_bytes(content)
    return changed


def columns_of(file):
    with fits.open(file) as hdus:
        return [(place, name) for place, hdu in enumerate(hdus) if not hdu.is_image for name in hdu.columns.names]


def with_column(file, place, name, change):
    with fits.open(file) as hdus:
        hdu, others = hdus[place], hdus[place].header.copy(strip=True)
        changed = COLUMN_CHANGES[change](hdu.columns[name], hdu.data[name])
        # A column is removed by renaming it, so that the others keep their numbers and keywords.
        changed = changed or _like(fits.Column("OTHER", "D"), hdu.data[name])
        columns = [changed if column.name == name else column for column in hdu.columns]
        hdus[place] = fits.BinTableHDU.from_columns(columns, others, name=hdu.name)
        hdus[place].header.update({key: hdu.header[key] for key in hdu.header if key[:2] in ("TC", "TL")})
        hdus.writeto(file.with_name("changed.fits"), overwrite=True)
    return file.with_name("changed.fits")


def respelled(file):
    """With quoted numbers, and names and units in lower case."""
    content = bytearray(file.read_bytes())
    for at in cards_of(file):
        card = fits.Card.fromstring(content[at : at + 80].decode())
        if card.keyword.startswith(("TTYPE", "TUNIT", "CUNIT")):
            card.value = card.value.lower()
        elif type(card.value) in (int, float) and not card.keyword.startswith(("BITPIX", "NAXIS", "PCO", "GCO", "TFI")):
            card.value = repr(card.value)
        content[at : at + 80] = card.image.encode()
    (changed := file.with_name("changed.fits")).write_bytes(content)
    return changed
