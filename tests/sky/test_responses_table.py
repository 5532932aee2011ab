import pytest

from xsurvey import XsurveyError


@pytest.mark.filterwarnings("ignore::xsurvey.errors.XsurveyWarning")
@pytest.mark.parametrize(
    "text", ["bin,exposure,notes\n0,50,centre", "notes,bin,exposure,kT\nfaint,0,50", ",bin,exposure,x\n7,0,50,1"]
)
def test_other_columns_are_passed_over(binned, imaged, tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    maps, bins = binned(imaged, responses=tmp_path / "a.csv")
    assert bins["exposure"] == 50
    assert "only bin, exposure are read" in maps.attrs["warnings"][0]


@pytest.mark.parametrize("name", ["exposre", "Exposure (ks)", "bkg", "ANCRFILE", "arf_file"])
def test_a_column_meant_for_ours_is_not(binned, imaged, tmp_path, name):
    (tmp_path / "a.csv").write_text(f"bin,rmf,{name}\n0,,50")
    with pytest.raises(XsurveyError, match="would be ignored"):
        binned(imaged, responses=tmp_path / "a.csv")


def test_as_a_spreadsheet_saves_it(binned, imaged, tmp_path):
    (tmp_path / "a.csv").write_text("sep=;\r\nEach bin, with its exposure;\r\nBin;Exposure\r\n0;1500,5\r\n")
    assert binned(imaged, responses=tmp_path / "a.csv")[1]["exposure"] == 1500.5
    (tmp_path / "a.csv").write_text("bin;exposure\n0;1,500\n")
    with pytest.raises(XsurveyError, match="not an exposure"):
        binned(imaged, responses=tmp_path / "a.csv")
