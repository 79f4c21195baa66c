"""A size agrees with its unit and a unit is never invented, in the files that are read and those that are written."""

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import tifffile
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import (
    BasicTextSRStorage,
    CTImageStorage,
    EnhancedCTImageStorage,
    ExplicitVRLittleEndian,
    MediaStorageDirectoryStorage,
    SecondaryCaptureImageStorage,
    generate_uid,
)

from monai_multipath.io.images.files import label_file_name, read_image, write_labels
from monai_multipath.io.images.folders import find_images
from monai_multipath.utils.errors import UserError

VOLUME = np.random.default_rng(0).integers(0, 200, (5, 6, 7), np.uint16)


def check(path, spacing, unit):
    """Check the file and the label files written for it, with small and with large ids. Return the last of those."""
    picture = read_image(path)
    out = path.parent / "out" / label_file_name(path.name, len(picture.shape))
    assert (picture.spacing, picture.unit) == (pytest.approx(spacing, rel=1e-5), unit)
    for largest in (70_000, 9):
        write_labels(out, np.full(picture.shape, largest), picture, path)
        back = read_image(out)
        assert (back.shape, back.unit, back.plane_unit) == (picture.shape, unit, picture.plane_unit)
        np.testing.assert_allclose(back.affine, picture.affine, rtol=1e-5, atol=1e-7)
    return out


@pytest.mark.parametrize(
    ("lines", "per_unit", "spacing", "unit"),
    [
        ("1.53t\nunit=nm\nzunit=micron\nspacing=0.5", 0.01, (0.5, 0.1, 0.1), "um"),
        ("1.53t\nunit=\\u00B5m\nyunit=nm\nspacing=2", 4, (2, 0.00025, 0.25), "um"),
        ("1.53t\nunit=inch\nspacing=0.1", 254, (2.54, 0.1, 0.1), "mm"),
        ("1.53t\nunit=cm\nspacing=0.1", 50, (1, 0.2, 0.2), "mm"),
        ("1.53t\nunit=inch", 72, (1, 1, 1), ""),
        ("1.53t\nunit=pixel\nspacing=3", 1, (3, 1, 1), ""),
        ("1.53t\nunit=micron", 4, (1, 0.25, 0.25), "um"),
        ("1.11a\nunit=micron", 4, (0.25, 0.25, 0.25), ""),
    ],
)
def test_imagej_units(tmp_path, lines, per_unit, spacing, unit):
    description = f"ImageJ={lines}\nimages=5\nslices=5\n"
    tifffile.imwrite(tmp_path / "a.tif", VOLUME, description=description, metadata=None, resolution=(per_unit,) * 2)
    check(tmp_path / "a.tif", spacing, unit)


@pytest.mark.parametrize(
    ("axes", "stated", "name", "spacing", "unit"),
    [
        ("ZYX", "XY", "nm", (0.5, 0.5, 0.5), ""),
        ("YX", "XY", "nm", (0.5, 0.5), "um"),
        ("ZYX", "XYZ", "mm", (500, 500, 500), "mm"),
        ("YX", "XY", "pixel", (1, 1), ""),
        ("ZYX", "", "nm", (1, 1, 1), ""),
    ],
)
def test_ome_units(tmp_path, axes, stated, name, spacing, unit):
    metadata = {"axes": axes}
    for axis in stated:
        metadata |= {f"PhysicalSize{axis}": 1 if name == "pixel" else 500, f"PhysicalSize{axis}Unit": name}
    tifffile.imwrite(tmp_path / "a.tif", VOLUME if "Z" in axes else VOLUME[0], ome=True, metadata=metadata)
    with tifffile.TiffFile(check(tmp_path / "a.tif", spacing, unit)) as written:
        if (axes, stated) == ("ZYX", "XY"):
            assert 'PhysicalSizeX="0.5"' in written.ome_metadata and "PhysicalSizeZ" not in written.ome_metadata


@pytest.mark.parametrize("name", ["a_0000.tif", "a.tif"])
def test_nnunet_sidecar_gives_spacing_without_a_unit(tmp_path, name):
    tifffile.imwrite(tmp_path / name, VOLUME[:2])
    (tmp_path / "a.json").write_text('{"spacing": [80, 7.6, 3]}')
    check(tmp_path / name, (80, 7.6, 3), "")
    (tmp_path / "a.json").write_text('{"spacing": [80, 7.6]}')
    with pytest.raises(UserError, match=r"a\.json must give three"):
        read_image(tmp_path / name)
    tifffile.imwrite(tmp_path / name, VOLUME)
    (tmp_path / "a.json").write_text('{"stage": {"spacing": 9}}')
    check(tmp_path / name, (1, 1, 1), "")


@pytest.mark.parametrize(
    ("name", "factor", "unit"), [("unknown", 1, ""), ("mm", 1, "mm"), ("micron", 1, "um"), ("meter", 1000, "mm")]
)
def test_nifti_units(tmp_path, name, factor, unit):
    image = nibabel.Nifti1Image(VOLUME, np.diag([2, 3, 4, 1]))
    image.header.set_xyzt_units(name, "sec")
    nibabel.save(image, tmp_path / "a.nii.gz")
    written = nibabel.load(check(tmp_path / "a.nii.gz", np.array([2, 3, 4]) * factor, unit))
    assert (written.header.get_zooms(), written.header.get_xyzt_units()[0]) == ((2, 3, 4), name)


@pytest.mark.parametrize(
    ("header", "spacing", "unit"),
    [
        ({}, (1, 1, 1), ""),
        ({"spacings": [2, 3, 4]}, (2, 3, 4), ""),
        ({"spacings": [2, 3, 4], "units": ["nm", "nm", "um"]}, (0.002, 0.003, 4), "um"),
        ({"spacings": [2, 3, np.nan], "units": ["um"] * 3}, (2, 3, 1), ""),
        ({"space": "RAS", "space directions": np.diag([2, 3, 4])}, (2, 3, 4), ""),
        ({"space": "RAS", "space directions": np.diag([2, 3, 4]), "space units": ["microns"] * 3}, (2, 3, 4), "um"),
        ({"space": "LPS", "space directions": np.diag([2, 3, 4]), "space units": ["cm"] * 3}, (20, 30, 40), "mm"),
    ],
)
def test_nrrd_units(tmp_path, header, spacing, unit):
    nrrd.write(str(tmp_path / "a.nrrd"), VOLUME, dict(header))
    written = nrrd.read_header(str(check(tmp_path / "a.nrrd", spacing, unit)))
    if "space" in header:
        assert written.get("space units") == header.get("space units")


@pytest.mark.parametrize("suffix", ["mha", "mhd"])
@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize(("name", "factor", "unit"), [("", 1, ""), ("um", 1, "um"), ("cm", 10, "mm")])
def test_metaimage_units(tmp_path, suffix, dims, name, factor, unit):
    image = SimpleITK.GetImageFromArray(VOLUME if dims == 3 else VOLUME[0])
    image.SetSpacing([2] * dims)
    image.SetOrigin([5] * dims)
    if name:
        image.SetMetaData("ITK_VoxelUnits", name)
    SimpleITK.WriteImage(image, tmp_path / f"a.{suffix}")
    check(tmp_path / f"a.{suffix}", [2 * factor] * dims, unit)


@pytest.mark.parametrize("suffix", ["nrrd", "mha"])
@pytest.mark.parametrize(("dtype", "channels"), [("i8", 1), ("u8", 1), ("i1", 1), ("u2", 2), ("f8", 5)])
def test_any_number_type_and_any_number_of_channels(tmp_path, suffix, dtype, channels):
    pixels = np.stack([VOLUME // (index + 2) for index in range(channels)]).astype(dtype)
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(pixels.T.squeeze(), channels > 1), tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}").pixels, pixels, strict=True)


@pytest.mark.parametrize("fields", ["RGB", "RGBA"])
def test_colour_nifti(tmp_path, fields):
    stored = np.zeros(VOLUME.shape, [(name, "u1") for name in fields])
    stored["R"], stored["B"] = VOLUME, VOLUME // 2
    nibabel.save(nibabel.Nifti1Image(stored, np.eye(4)), tmp_path / "a.nii")
    picture = read_image(tmp_path / "a.nii")
    assert picture.rgb and np.array_equal(picture.pixels, [VOLUME, 0 * VOLUME, VOLUME // 2])


def dataset(**tags):
    result = Dataset()
    result.update(tags)
    return result


def write_dicom(path, pixels, kind=CTImageStorage, **tags):
    file = dataset(SOPClassUID=kind, SOPInstanceUID=generate_uid(), SeriesInstanceUID="1.2.3", **tags)
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    if pixels is not None:
        file.set_pixel_data(pixels, "MONOCHROME2", 16)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, places):
    for index, place in enumerate(places):
        geometry = {"ImagePositionPatient": [1, 2, place], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        write_dicom(folder / f"IM{9 - index}", VOLUME[index], PixelSpacing=[0.5, 0.25], **geometry)
    return folder


@pytest.mark.parametrize("kind", [CTImageStorage, SecondaryCaptureImageStorage])
def test_a_dicom_image_has_a_unit_only_with_a_spacing(tmp_path, kind):
    stated = read_image(write_dicom(tmp_path / "a.dcm", VOLUME[0], kind, PixelSpacing=[0.5, 0.25]))
    bare = read_image(write_dicom(tmp_path / "b.dcm", VOLUME[0], kind))
    assert (stated.spacing, stated.unit, bare.spacing, bare.unit) == ((0.5, 0.25), "mm", (1, 1), "")
    np.testing.assert_array_equal(stated.pixels[0], VOLUME[0])


def test_a_series_is_read_without_the_index_and_reports_beside_it(tmp_path):
    series = write_series(tmp_path / "disc/series", [0, 0.63, 1.25, 1.88, 2.5])
    write_dicom(series / "report.dcm", None, BasicTextSRStorage)
    for folder in (series, series.parent):
        write_dicom(folder / "DICOMDIR", None, MediaStorageDirectoryStorage)
    assert list(find_images([series.parent])) == ["series"]
    np.testing.assert_array_equal(read_image(series).pixels[0], VOLUME.T)
    check(series, (0.25, 0.5, 0.625), "mm")


def test_slices_without_positions_are_in_order_and_have_no_unit(tmp_path):
    for index, plane in enumerate(VOLUME):
        write_dicom(tmp_path / f"series/{9 - index}.dcm", plane, InstanceNumber=index + 1, PixelSpacing=[2, 2])
    np.testing.assert_array_equal(read_image(tmp_path / "series").pixels[0], VOLUME.T)
    check(tmp_path / "series", (2, 2, 2), "")


@pytest.mark.parametrize(
    ("places", "cause"),
    [
        ([0, 2.5, 7.5, 10], "gap of 5, not 2.5, between the slices at 2.5 and 7.5 mm"),
        ([0, 1, 3], "gap of 2, not 1,"),
        ([0, 2, 4, 7, 10], "gap of 3, not 2,"),
        ([0, 0, 1, 1], "several slices at one place"),
    ],
)
def test_uneven_series_are_refused(tmp_path, places, cause):
    with pytest.raises(UserError, match=cause):
        read_image(write_series(tmp_path, places))


@pytest.mark.parametrize("kept", [0.7, 0.95])
def test_a_series_whose_last_slice_is_cut_short_is_refused(tmp_path, kept):
    last = write_series(tmp_path, [0, 1, 2]) / "IM7"
    last.write_bytes(last.read_bytes()[: int(last.stat().st_size * kept)])
    with pytest.raises(UserError, match="cut short"):
        read_image(tmp_path)


def test_frames_in_one_file_are_checked_as_slices_are(tmp_path):
    def write(places):
        shared = dataset(
            PixelMeasuresSequence=[dataset(PixelSpacing=[0.5, 0.25])],
            PlaneOrientationSequence=[dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        )
        frames = [dataset(PlanePositionSequence=[dataset(ImagePositionPatient=[0, 0, z])]) for z in places]
        groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
        return write_dicom(tmp_path / "a.dcm", VOLUME, EnhancedCTImageStorage, **groups)

    check(write([0, 2, 4, 6, 8]), (0.25, 0.5, 2), "mm")
    np.testing.assert_allclose(read_image(write([8, 6, 4, 2, 0])).affine[2], [0, 0, -2, 8])
    with pytest.raises(UserError, match="gap of 4"):
        read_image(write([0, 2, 4, 8, 10]))


def test_the_pixel_limit_holds_for_every_medical_format(tmp_path, monkeypatch):
    nrrd.write(str(tmp_path / "a.nrrd"), VOLUME)
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VOLUME), tmp_path / "a.mha")
    write_series(tmp_path / "series", range(5))
    monkeypatch.setattr("monai_multipath.io.images.picture.PIXEL_LIMIT", VOLUME.size - 1)
    for path in tmp_path.iterdir():
        with pytest.raises(UserError, match="past the limit"):
            read_image(path)
