"""Slide scanners' files, and the names that files give their scenes and channels."""

import re
from pathlib import Path

import czifile
import numpy as np
import pytest
import tifffile
from microscope_writers import write_lif

from monai_multipath.io.images.files import label_file_name, read_image
from monai_multipath.io.images.folders import find_images

SECTION = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
PLANES = np.moveaxis(SECTION, -1, 0)
TILED = {"tile": (16, 16)}


def only_image(path):
    (source,) = find_images([path]).values()
    return read_image(source)


def test_a_slides_label_macro_and_levels_are_no_images(tmp_path):
    with tifffile.TiffWriter(tmp_path / "converted.ome.tif") as file:
        file.write(SECTION, **TILED)
        file.write(SECTION[::2, ::2], **TILED)
        file.write(SECTION[:40], metadata={"Name": "label image"})
        file.write(SECTION[:30], metadata={"Name": "macro image"})
    with tifffile.TiffWriter(tmp_path / "levels.tif") as file:
        for step in (1, 2, 3, 4):
            file.write(SECTION[::step, ::step], **TILED)
    for picture in map(only_image, tmp_path.iterdir()):
        np.testing.assert_array_equal(picture.pixels, PLANES)
        assert "passed over 3 previews" in picture.notes[0].text


def test_an_svs_file_has_its_pixel_size(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.svs", SECTION, description="Aperio v1|AppMag = 20|MPP = 0.25", metadata=None, **TILED
    )
    picture = only_image(tmp_path)
    assert (picture.spacing, picture.unit, picture.rgb) == ((0.25, 0.25), "um", True)


def test_a_qptiff_has_its_pixel_size_and_channels(tmp_path):
    tag, scale = "PerkinElmer-QPI-ImageDescription", {"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(tmp_path / "a.qptiff") as file:
        for plane, body in zip(
            PLANES, ("<Name>DAPI</Name>", "<Name>Cy5</Name><Biomarker>CD8</Biomarker>"), strict=False
        ):
            text = f'<?xml version="1.0" encoding="utf-16"?><{tag}>{body}</{tag}>'
            file.write(plane, description=text, software="PerkinElmer-QPI", metadata=None, **scale)
    picture = only_image(tmp_path)
    assert (picture.spacing, picture.unit, picture.channel_names) == ((0.5, 0.5), "um", ("DAPI", "CD8, Cy5"))


@pytest.mark.parametrize(("names", "rgb"), [({}, True), ({"Name": ["RFP", "GFP", "DAPI"]}, False)])
def test_three_planes_shown_as_red_green_and_blue_are_a_photo(tmp_path, names, rgb):
    metadata = {"axes": "CYX", "Channel": {"Color": [-16776961, 16711935, 65535], **names}}
    tifffile.imwrite(tmp_path / "a.ome.tif", PLANES, photometric="minisblack", metadata=metadata)
    picture = only_image(tmp_path)
    assert picture.rgb == bool(picture.notes) == rgb and np.array_equal(picture.pixels, PLANES)


def test_a_photo_that_imagej_has_split_is_a_photo(tmp_path):
    metadata = {"axes": "CYX", "Labels": ["Red", "Green", "Blue"]}
    tifffile.imwrite(tmp_path / "a.tif", PLANES, imagej=True, metadata=metadata)
    assert only_image(tmp_path).rgb


def test_an_ome_channel_is_named_for_its_dye_too(tmp_path):
    metadata = {"axes": "CYX", "Channel": [{"Fluor": "DAPI"}, {"Name": "Ch2", "Fluor": "Cy3"}, {}]}
    tifffile.imwrite(tmp_path / "a.ome.tif", PLANES, photometric="minisblack", metadata=metadata)
    assert only_image(tmp_path).channel_names == ("DAPI", "Ch2, Cy3", "channel 3")


def scan(*active):
    dyes = enumerate(("Leica/DAPI", "Leica/EGFP", "Leica/Cy3"), start=1)
    bands = "".join(f'<MultiBand Channel="{number}" DyeName="{dye}"/>' for number, dye in dyes)
    detectors = "".join(f'<Detector Channel="{n}" IsActive="{int(n in active)}"/>' for n in (1, 2, 3, 100))
    return f"<ATLConfocalSettingDefinition><Spectro>{bands}</Spectro>{detectors}</ATLConfocalSettingDefinition>"


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        (scan(1, 3, 100), ("DAPI", "Cy3", "Green")),
        (f"{scan(1)}<LDM_Block_Sequential_List>{scan(1, 3)}{scan(2)}</LDM_Block_Sequential_List>",
         ("DAPI", "Cy3", "EGFP")),
        (scan(2), ("DAPI", "Green", "Green")),
    ],
)  # fmt: skip
def test_a_lif_channel_has_the_dye_of_its_detectors_band(tmp_path, settings, names):
    attachment = f'<Attachment Name="HardwareSetting">{settings}</Attachment>'
    path = write_lif(tmp_path / "a.lif", ("CYX", np.ascontiguousarray(PLANES)), attachments=attachment)
    assert read_image(path).channel_names == names


@pytest.mark.parametrize(
    ("scenes", "names"),
    [
        ('<Scene Index="1" Name="right"/><Scene Index="0" Name="../left"/>', ["left", "right"]),
        ('<Scene Index="0" Name="P1"><Shape Name="B2"><RowIndex>2</RowIndex></Shape></Scene>'
         '<Scene Index="1" Name="P2"><ArrayName>B2</ArrayName></Scene>', ["B2-1", "B2-2"]),
        ('<Scene Index="0" Name="a"/><Scene Index="1" Name="A"/>', ["1", "2"]),
        ('<Scene Index="0" Name="a"/>', ["1", "2"]),
    ],
)  # fmt: skip
def test_czi_scenes_go_by_their_wells_or_names(tmp_path, monkeypatch, scenes, names):
    path, metadata = tmp_path / "a.czi", czifile.CziFile.metadata
    path.write_bytes((Path(__file__).parent / "data/czi/scenes.czi").read_bytes())
    listed = f"<Dimensions><S><Scenes>{scenes}</Scenes></S>"
    monkeypatch.setattr(czifile.CziFile, "metadata", lambda file: metadata(file).replace("<Dimensions>", listed))
    found = find_images([path])
    assert {name: source.scene for name, source in found.items()} == {f"a.czi#{n}": i + 1 for i, n in enumerate(names)}
    assert all(label_file_name(name, 3) == f"{name}.tif" for name in found)


def test_ome_images_go_by_their_wells_or_names(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        for name, plane in zip(("treated", "control"), PLANES, strict=False):
            file.write(plane, metadata={"Name": name})
    assert list(find_images([path])) == ["a.ome.tif#treated", "a.ome.tif#control"]
    wells = "".join(
        f'<Well Row="1" Column="{9 + n}"><WellSample><ImageRef ID="Image:{n}"/></WellSample></Well>' for n in (0, 1)
    )
    tifffile.tiffcomment(path, re.sub("<Image ", f"<Plate>{wells}</Plate><Image ", tifffile.tiffcomment(path), count=1))
    assert list(find_images([path])) == ["a.ome.tif#B10", "a.ome.tif#B11"]
