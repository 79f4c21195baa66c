"""A drawn specimen as each kind of microscope shows it. Images are (1 or 3, rows, columns), in arbitrary units."""

import numpy as np
from scipy import fft, ndimage

from monai_multipath.utils.synthetic import Field, soft_step

from .artefacts import counting_grid
from .specimen import Specimen, blur

# Optical densities in red, green and blue (Ruifrok and Johnston, 2001).
HAEMATOXYLIN, EOSIN, DAB = np.array([(0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78)], np.float32)


def fluorescent_cells(specimen: Specimen, with_nuclei: bool = False) -> np.ndarray:
    """Show a stain of the cytoplasm or the membrane; ``with_nuclei``, beside one of the DNA."""
    field, random, habit = specimen.field, specimen.field.random, specimen.layout.habit
    cytoplasm = None if with_nuclei or habit in ("rod", "round") else specimen.real_texture("cytoplasm", 0.22)
    if cytoplasm is None:
        nucleus = blur(specimen.nucleus, specimen.radius * field.between(0.02, 0.12)) * ~specimen.dividing
        nucleus *= random.uniform(-0.9, 0.3 if with_nuclei else 1) * (1 - 0.6 * specimen.nucleoli)
        cytoplasm = specimen.cytoplasm * (1 + nucleus)
    cytoplasm = cytoplasm * specimen.each(field.between(0.04, 0.8)) + 0.6 * specimen.processes
    if field.chance(0.55 if habit in ("sheet", "tissue") else 0.25):
        membrane = specimen.membrane * np.exp(field.between(0.05, 0.6) * specimen.fine(1, 5))
        vesicles = field.chance(0.4) * specimen.spots(0.08, 0.25, random.uniform(1, 2)) * specimen.body
        stain = membrane + field.between(0.05, 1) * cytoplasm + field.between(0.2, 1.5) * vesicles
    else:
        seams = specimen.membrane.clip(0, 1)
        stain = cytoplasm * (1 - random.uniform(0, 0.6) * seams) + field.chance(0.3) * random.uniform(0, 0.8) * seams
    stain = _with_haze(specimen, stain + specimen.debris)
    if not with_nuclei:
        return stain[None]
    dna = _with_haze(specimen, specimen.chromatin)
    if field.chance(0.18):
        return (stain / max(1e-3, np.percentile(stain, 98)) * random.uniform(0.3, 1.2) + dna)[None]
    third = field.chance(0.3) * specimen.body * specimen.each(0.8) * specimen.texture(0.4) * (1 - specimen.nucleus) / 3
    planes = np.stack([third, stain, dna]) * np.exp(random.normal(0, 0.3, (3, 1, 1)))
    colours = np.eye(3)[random.permutation(3) if field.chance(0.6) else slice(None)]
    colours = colours + field.chance(0.3) * random.uniform(0, 1, (3, 3)) ** 3
    return np.einsum("cs,syx->cyx", colours, planes)


def fluorescent_nuclei(specimen: Specimen) -> np.ndarray:
    """Show a stain of the DNA, over the glow of the cytoplasm and of the tissue round it."""
    field = specimen.field
    glow = field.chance(0.5) * field.between(0.02, 0.18) * specimen.cytoplasm
    if field.chance(0.3):
        glow = glow + field.between(0.02, 0.12) * (specimen.fibres() + specimen.fine(1, 4)).clip(0)
    return _with_haze(specimen, specimen.chromatin + glow + specimen.debris)[None]


def nuclei_in_yolk(specimen: Specimen) -> np.ndarray:
    """Show a few nuclei among far smaller and dimmer granules that shine too."""
    field = specimen.field
    granules = specimen.fine(0.45, 0.95) + 0.4 * specimen.fine(1.2, 3) + 0.3 * specimen.fibres()
    yolk = field.between(0.05, 0.25) + field.between(0.08, 0.22) * (granules + field.random.uniform(-0.5, 0.8)).clip(
        0, 3
    )
    yolk *= np.median(specimen.chromatin[specimen.nucleus > 0.5]) if specimen.nucleus.max() > 0.5 else 1
    return _with_haze(specimen, blur(specimen.chromatin, specimen.radius * field.between(0.04, 0.2)) + yolk)[None]


def _with_haze(specimen: Specimen, light: np.ndarray) -> np.ndarray:
    """Add light from other planes: the specimen's own, and that of other cells."""
    field, radius = specimen.field, specimen.radius
    haze = field.random.uniform(0, 0.7) * blur(light, radius * field.between(0.3, 1.5))
    if field.chance(0.3):
        haze += field.between(0.1, 0.8) * blur(light.T[::-1], radius * field.between(0.4, 1))
    if field.chance(0.3):
        haze += field.between(0.2, 2.5) * np.exp(field.between(0.15, 0.5) * specimen.fine(3, 12))
    return light + haze


def _thickness(specimen: Specimen) -> np.ndarray:
    """The optical path through the specimen."""
    field, random = specimen.field, specimen.field.random
    thickness = specimen.cytoplasm * (1 + random.uniform(-0.35, 0.35) * specimen.nucleus)
    if not specimen.is_smooth:
        thickness = thickness + random.uniform(0, 0.9) * specimen.nucleoli
        ruffles = specimen.membrane * (specimen.fine(0.5, 2) + 0.5).clip(0)
        thickness += field.chance(0.6) * random.uniform(0, 0.5) * ruffles * specimen.inside
    if specimen.layout.habit == "spread" and field.chance(0.4):  # Some have spread less than the others.
        thickness += specimen.some(0.15) * np.sqrt(specimen.depth) * random.uniform(0.5, 2)
    thickness *= 1 - random.uniform(0, 0.5) * specimen.membrane.clip(0, 1)
    smoothing = 0.5 + specimen.is_smooth * specimen.radius * field.between(0.01, 0.08)
    return blur(thickness + specimen.debris + 0.6 * specimen.processes, smoothing)


def _wave(specimen: Specimen, delay: float) -> np.ndarray:
    """The light behind the specimen, which delays it by about ``delay`` radians."""
    phase = np.float32(delay) * _thickness(specimen)
    return np.cos(phase) + 1j * np.sin(phase)


def any_contrast(specimen: Specimen) -> np.ndarray:
    """Show no real microscope's image, but any mix of the cells' parts through any filter, to prepare for the rest."""
    field, random = specimen.field, specimen.field.random
    grain = specimen.fine(0.08, 0.4) * specimen.body / 3
    parts = [specimen.cytoplasm, specimen.each(0.3), specimen.nucleus / 2, specimen.nucleoli, grain, specimen.debris]
    mix = np.tensordot(random.normal(0, 0.6, len(parts)).astype(np.float32), parts, 1)
    mix = blur(mix + random.choice([-1, 1]) * field.between(0.3, 1.2) * specimen.membrane, 0.6)
    mix -= field.chance(0.6) * random.uniform(0.4, 1) * blur(mix, specimen.radius * field.between(0.15, 1))
    mix += field.chance(0.35) * field.between(0.5, 4) * _slope(field, mix)
    return np.exp(0.4 * np.tanh(mix / 2))[None]


def _slope(field: Field, plane: np.ndarray) -> np.ndarray:
    angle, (down, across) = field.random.uniform(0, 7), np.gradient(plane)
    return down * float(np.sin(angle)) + across * float(np.cos(angle))


def phase_contrast(specimen: Specimen) -> np.ndarray:
    """Dim the undeflected light and shift it by a quarter wave. Halos and the pale middles of large cells follow."""
    field = specimen.field
    wave = _wave(specimen, field.between(0.2, 1) if specimen.layout.habit == "rod" else field.between(0.1, 1.5))
    reach = max(1.2, specimen.radius * field.between(*(0.35, 3) if specimen.layout.habit == "rod" else (0.08, 0.8)))
    direct = blur(wave.real, reach) + 1j * blur(wave.imag, reach)
    ring = field.random.uniform(0.35, 0.8) * (1j if field.chance(0.07) else -1j)
    light = np.abs(wave - direct + ring * direct) ** field.random.uniform(1, 2)
    level = np.median(light[::4, ::4])
    return (level + _with_glare(specimen, light - level, light.std() * 2))[None]


def _with_glare(specimen: Specimen, light: np.ndarray, unit: float) -> np.ndarray:
    """Cells that have rounded up shine in phase contrast."""
    if not specimen.layout.dividing:
        return light
    field = specimen.field
    rim = specimen.dividing * np.exp(-(((specimen.depth - 0.15) / field.random.uniform(0.2, 0.9)) ** 2))
    glare = unit * field.between(0.8, 3.5) * blur(rim, max(0.7, specimen.radius * field.between(0.05, 0.15)))
    return light * (1 - field.random.uniform(0.5, 1) * blur(specimen.dividing, 1)) + glare


def flat_phase_contrast(specimen: Specimen) -> np.ndarray:
    """Show thin, spread cells, with dark edges and broken bright seams."""
    field, random, radius = specimen.field, specimen.field.random, specimen.radius
    real = specimen.real_texture("phase contrast", 0.4)
    density = field.between(0.05, 0.35) * specimen.inside + specimen.debris + 0.6 * specimen.processes
    if real is None:
        density += specimen.body * field.between(0.1, 0.9) + _organelles(specimen)
    patchy = soft_step(specimen.fine(0.7, 2.5) + random.uniform(-0.5, 1.2), 0.7)
    density -= field.between(0.12, 1.5) * blur(specimen.membrane.clip(0, 1.5) * specimen.contacts, 0.6) * patchy
    density += field.chance(0.6) * random.uniform(0, 0.8) * specimen.membrane * specimen.inside * (1.2 - patchy)
    # The phase ring passes only fine detail, so the middle of a cell is about as bright as the background.
    light = (1 - field.between(0.01, 0.35)) * blur(density, max(1.2, radius * field.between(0.1, 0.7))) - density
    if real is not None:
        detail = real - specimen.inside
        light += field.between(0.15, 0.45) * detail / (detail[specimen.inside].std() + 0.02)
    return np.exp(0.6 * np.tanh(_with_glare(specimen, light, 1) / 1.5))[None]


def _organelles(specimen: Specimen) -> np.ndarray:
    """A plain oval with dense nucleoli, in a ring of granules."""
    field, random, nucleus = specimen.field, specimen.field.random, specimen.nucleus * ~specimen.dividing
    near = (2 * blur(nucleus, specimen.radius * field.between(0.25, 0.6))).clip(0, 1) * (1 - nucleus) * specimen.inside
    grain = specimen.fine(0.06, 0.22) + (0.7 * specimen.filaments() if field.chance(0.4) else 0)
    density = near * specimen.each(0.35) * (random.uniform(0, 0.6) + field.between(0.1, 0.5) * grain)
    density += field.between(0.03, 0.2) * grain * specimen.inside * (1 - 0.6 * nucleus)
    density += random.uniform(-0.45, 0.3) * nucleus * specimen.each(0.4) + random.uniform(0.2, 1.1) * specimen.nucleoli
    density += random.uniform(0, 0.8) * nucleus * (1 - nucleus)
    return density - field.chance(0.4) * field.between(0.4, 1.5) * near * specimen.spots(0.08, 0.2, 1.3)


def bright_field(specimen: Specimen) -> np.ndarray:
    """Focus a little above or below the specimen, which turns its delay into dark and bright rings."""
    field, random = specimen.field, specimen.field.random
    wave = _wave(specimen, field.between(0.4, 2.5))
    wave *= np.exp(
        -field.between(0.005, 0.12) * specimen.body - field.chance(0.5) * random.uniform(0, 0.3) * specimen.membrane
    )
    margin = 16
    spectrum = fft.fft2(np.pad(wave, margin, "reflect"))
    squares = (fft.fftfreq(len(spectrum)) ** 2).astype(np.float32)
    squares = squares[:, None] + squares
    defocus = random.choice([-1, 1]) * field.between(4, 40) * max(0.5, specimen.radius / 12)
    # Light from a wide condenser washes out the finer rings.
    spectrum *= np.exp(squares * np.complex64(1j * defocus - abs(defocus) * random.uniform(0.15, 0.7)))
    return (np.abs(fft.ifft2(spectrum)[margin:-margin, margin:-margin]) ** 2)[None]


def cysts(specimen: Specimen) -> np.ndarray:
    """Show organoids or droplets in bright field: dark rims round clear or murky insides, among blurred others."""
    field, random = specimen.field, specimen.field.random
    rim = specimen.membrane * ndimage.maximum_filter(specimen.each(0.4), 5)
    murky = specimen.cytoplasm * (specimen.some(random.uniform(0, 0.6)) + random.uniform(-0.15, 0.25))
    density = rim + field.between(0.3, 1.5) * murky + specimen.debris
    away = ndimage.maximum_filter(specimen.some(random.uniform(0, 0.5)), 5)
    density = density * ~away + 0.7 * blur(density * away, specimen.radius * field.between(0.05, 0.14))
    ghosts = blur(density.T[::-1], specimen.radius * field.between(0.35, 0.8))
    return np.exp(-field.between(0.3, 1) * (density + random.uniform(0, 1.2) * ghosts))[None]


def refractile_cells(specimen: Specimen) -> np.ndarray:
    """Show round cells that act as lenses: bright inside a dark wall, single or double, among dark dust."""
    field, random, depth = specimen.field, specimen.field.random, specimen.depth
    width, rings = field.between(0.07, 0.18), np.zeros_like(depth)
    for place, strength in ((0.5, 1), (random.uniform(2.2, 3.5), field.chance(0.4) * random.uniform(0.4, 1.2))):
        rings += strength * np.exp(-(((depth / width) - place) ** 2))
    shine = field.between(0.2, 2.5) * specimen.each(0.25) * specimen.texture(field.between(0.02, 0.3))
    shine *= 1 - field.chance(0.4) * random.uniform(0.4, 1.1) * soft_step(depth - random.uniform(0.3, 0.6), 0.15)
    vacuoles = field.chance(0.5) * random.uniform(-0.5, 1.2) * specimen.nucleus
    light = (shine * (1 - rings).clip(0) + vacuoles - field.between(0.3, 1.5) * rings) * specimen.inside
    halo = field.chance(0.5) * random.uniform(0, 1.5) * blur(specimen.inside, specimen.radius / 5) * ~specimen.inside
    return 1 + 0.3 * (light + halo - field.between(0.5, 3) * specimen.debris)[None]


def ringed_cells(specimen: Specimen) -> np.ndarray:
    """Show round cells in two planes of focus, each of which gives its own bright and dark rings."""
    field, random, radius = specimen.field, specimen.field.random, specimen.radius
    outside = ndimage.distance_transform_edt(~specimen.inside) / radius if specimen.inside.any() else 1
    depth, looks = blur(specimen.depth - outside, radius * field.between(0.03, 0.12)), []
    for _ in range(2):
        waves = np.cos(depth * field.between(7, 20) + np.pi + random.normal(-0.3, 0.7))
        rings = waves * np.exp(-depth.clip(0) * random.uniform(0, 3) + depth.clip(max=0) * field.between(4, 14))
        core = soft_step(depth - random.uniform(0.15, 0.6), 0.12) * specimen.texture(field.between(0.03, 0.3))
        looks.append(field.between(0.4, 1.3) * rings + random.normal(0.6, 1) * core)
    is_second = ndimage.maximum_filter(specimen.some(random.uniform(0, 0.6)), round(radius / 2) + 1)
    return 1 + 0.3 * (np.where(is_second, *looks) - field.between(0.5, 3) * specimen.debris)[None]


def counting_chamber(specimen: Specimen) -> np.ndarray:
    """Show a suspension on a haemocytometer: cells that shine, that are ringed or that have taken up trypan blue."""
    field, random, radius = specimen.field, specimen.field.random, specimen.radius
    if field.chance(0.7):
        light = ((ringed_cells if field.chance(0.7) else refractile_cells)(specimen)[0] - 1) / 0.3
    elif field.chance(0.45):
        light = bright_field(specimen)[0] - 1
        light /= 3 * light[specimen.inside].std() + 0.02 if specimen.inside.any() else np.abs(light).max() + 0.1
    else:
        body = blur(specimen.inside, radius * field.between(0.08, 0.25))
        shine = specimen.each(0.2) * soft_step(specimen.depth - random.uniform(0, 0.5), 0.2) * field.between(0.5, 2.5)
        dead = specimen.some(random.uniform(-0.3, 0.6))
        light = blur(np.where(dead, -0.7 * specimen.texture(0.15), shine), radius * field.between(0.05, 0.2))
        light -= random.uniform(0, 2) * body * (1 - body) + 0.5 * specimen.debris
    # Without cells the squares may be of a cell's size, as they are when the image is seen from too far.
    pitch = 2 * radius * field.between(*(2.5, 20) if specimen.inside.any() else (0.5, 4))
    grid = counting_grid(field, pitch, min(pitch * field.between(0.01, 0.06), radius * 0.45))
    image = 1 + 0.3 * (light + field.between(0.8, 4) * grid)[None]
    if field.chance(0.4):
        return image
    # In white light, a lens gives what shines one colour and its fringes another.
    fringes = blur(image[0], radius * field.between(0.15, 0.5)) - image[0]
    image = image + fringes * random.normal(0, 0.25, (3, 1, 1)) + (image - 1) * random.normal(0, 0.2, (3, 1, 1))
    dye = blur(specimen.some(random.uniform(0, 0.6)), radius / 10) * field.between(0.05, 0.4)
    return image * np.exp(random.normal(0, 0.05, (3, 1, 1)) - dye * _varied(field, np.array([1, 0.7, 0.15])))


def dic(specimen: Specimen) -> np.ndarray:
    """Show the slope of the specimen's thickness along one direction."""
    field = specimen.field
    thickness = blur(_thickness(specimen), field.between(0.3, 1.2))
    if not specimen.is_smooth:  # In a flat cell the organelles stand out more than the outline.
        thickness += field.between(0.02, 0.2) * specimen.fine(0.1, 0.3) * np.sqrt(specimen.depth)
    slope = np.tanh(field.between(0.6, 4) * _slope(field, thickness))
    halo = field.chance(0.3) * field.random.uniform(0, 0.3) * (blur(thickness, specimen.radius / 4) - thickness)
    return (1 + slope / 2 + halo - field.random.normal(0.015, 0.03) * thickness)[None]


def stained_cells(specimen: Specimen, with_nuclei: bool = False) -> np.ndarray:
    """Show a smear or a stained culture. Without nuclei, round cells may have the pale middle of red blood cells."""
    field, random = specimen.field, specimen.field.random
    body = specimen.cytoplasm
    if not with_nuclei and specimen.layout.habit == "round":
        pallor = soft_step(specimen.depth - random.uniform(0.4, 0.7), 0.2) * specimen.each(0.25)
        body = (body + specimen.inside) / 2 * (1 - (random.uniform(0, 0.9) * pallor).clip(max=0.95))
    body = body * (1 + random.uniform(-0.4, 0.6) * specimen.membrane.clip(0, 1)) + specimen.debris
    density = body * (random.uniform(0.1, 1, (3, 1, 1)) * field.between(0.3, 1.2))
    if with_nuclei:
        density = density * 0.6 + specimen.chromatin * _varied(field, HAEMATOXYLIN) * field.between(0.9, 2.5)
    return np.exp(-density - random.uniform(0, 0.3, (3, 1, 1)))


def section(specimen: Specimen, chromatin: np.ndarray | None = None) -> np.ndarray:
    """Show tissue in haematoxylin and eosin, or immunostained in brown. ``chromatin`` replaces the drawn nuclei."""
    field, random = specimen.field, specimen.field.random
    dna = specimen.chromatin if chromatin is None else chromatin
    stroma = np.exp(field.between(0.1, 0.5) * specimen.fibres()) * specimen.texture(field.between(0.05, 0.3))
    stroma *= soft_step(specimen.fine(1.5, 6) + 0.3 * specimen.fine(0.2, 0.7) + random.uniform(0, 2), 0.1)
    clefts = 1 - field.chance(0.5) * soft_step(specimen.fibres() + 0.5 * specimen.fine(0.5, 2) - 1, 0.25)
    tissue = np.where(specimen.inside, specimen.cytoplasm * field.between(0.4, 1.6), stroma * clefts)
    tissue = tissue * (1 - 0.6 * specimen.nucleus) + random.uniform(-0.3, 0.4) * specimen.membrane.clip(0, 1)
    tissue, blue = tissue.clip(0), _varied(field, HAEMATOXYLIN)
    density = (tissue * field.between(0.03, 0.35) + 0.5 * specimen.debris) * blue
    if field.chance(0.62):
        red_cells = field.chance(0.25) * 2 * specimen.spots(0.6, 1.1, 1.3) * ~specimen.inside
        density += dna * field.between(0.45, 1.8) * blue
        return np.exp(-density - (tissue + red_cells) * field.between(0.15, 0.9) * _varied(field, EOSIN))
    positive, brown = blur(specimen.some(random.uniform(0, 1)), 0.7), _varied(field, DAB) * field.between(0.6, 2.5)
    if field.chance(0.6):
        density = 0.5 * density + dna * positive * brown + dna * (1 - 0.6 * positive) * field.between(0.3, 1.2) * blue
    else:
        marked = specimen.membrane if field.chance(0.5) else specimen.cytoplasm * (1 - specimen.nucleus)
        density = 0.5 * density + 0.5 * marked * positive * brown + dna * field.between(0.4, 1.3) * blue
    return np.exp(-density - 0.1 * field.random.random() * tissue * brown)


def _varied(field: Field, stain: np.ndarray) -> np.ndarray:
    return (stain + field.random.normal(0, 0.1, 3)).clip(0.02).astype(np.float32)[:, None, None]


def record(specimen: Specimen, image: np.ndarray) -> np.ndarray:
    """Add the lens's blur, uneven light, dust in the light's path, the camera's noise and its limits."""
    field, random = specimen.field, specimen.field.random
    focus = max(0.35, min(specimen.radius, 30) * field.between(0.025, 0.17 if specimen.layout.habit == "rod" else 0.11))
    image = np.stack([blur(plane, focus) for plane in image])
    level = np.median(image[:, ::4, ::4], axis=(1, 2), keepdims=True)
    unit = float(np.abs(image - level).max(axis=0)[specimen.inside].mean()) + 1e-3 if specimen.inside.any() else 0.1
    flaws = field.between(0.02, 0.5) * field.clouds(field.between(50, 300))
    flaws = flaws + field.between(0.01, 0.12) * field.clouds(field.between(2, 12))
    if field.chance(0.08):  # The marks of moulding in a dish.
        flaws += field.between(0.03, 0.2) * specimen.fibres()
    if field.chance(0.15):  # Dust far from the focal plane casts a soft ring.
        (row, column), size = field.somewhere(), field.between(4, 30)
        out = np.hypot(field.rows - row, field.columns - column) / size
        flaws += field.between(0.1, 0.8) * np.exp(-(out**2)) * -np.cos(out * random.uniform(0, 6))
    if field.chance(0.06):  # The edge of a well, a channel or a scratch.
        (row, column), angle = field.somewhere(), random.uniform(0, 7)
        out = ((field.rows - row) * np.sin(angle) + (field.columns - column) * np.cos(angle)) / field.between(2, 20)
        flaws += field.between(0.3, 2) * np.exp(-(out**2)) * np.cos(out * random.uniform(0, 5) + angle)
    if field.chance(0.12 if specimen.inside.any() else 0.4):  # Yolk, gel or autofluorescence: blotches without edges.
        flaws += (
            field.between(0.08, 0.3 if specimen.inside.any() else 3)
            * (specimen.fine(0.2, 0.6) + specimen.fine(0.6, 2))
            / 1.4
        )
    noise = random.standard_normal(image.shape, dtype=np.float32)
    if field.chance(0.3):
        noise = 2 * np.stack([blur(plane, random.uniform(0.5, 1)) for plane in noise])
    if field.chance(0.5):
        noise *= np.sqrt(0.1 + (image / max(1e-3, image.mean())).clip(0, 8)) * 0.8
    image = image + unit * (flaws + field.between(0.012, 0.35) * noise)
    if specimen.inside.mean() > 0.15 and field.chance(0.2):
        image = image.clip(*np.percentile(image[:, ::2, ::2], (field.between(0.1, 15), 100 - field.between(0.1, 5))))
    return image.astype(np.float32)
