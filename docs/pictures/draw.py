"""Draws the manual's pictures, by running the programs of its task pages against the service at LABELFIELD_URL.

From the root of the checkout: .venv/bin/python docs/pictures/draw.py [FOLDER]
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

HERE = Path(__file__).parent
OUTPUT = Path(sys.argv[1]) if len(sys.argv) > 1 else HERE
# In inches, of 100 pixels each.
PANEL_WIDTH, TITLE_HEIGHT = 3.1, 0.3


def run_page(name):
    """The variables that the page's program leaves."""
    text = (HERE.parent / "tasks" / f"{name}.md").read_text("utf-8")
    variables = {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)), variables)
    return SimpleNamespace(**variables)


def row_of_panels(titles, aspect):
    """A figure, and a bare panel under each title. `aspect` is a panel's height over its width."""
    figure = Figure((PANEL_WIDTH * len(titles), PANEL_WIDTH * aspect + TITLE_HEIGHT), dpi=100, layout="constrained")
    panels = figure.subplots(1, len(titles))
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title, fontsize=11)
        panel.set_axis_off()
    return figure, panels


def save(figure, name):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    if name.endswith(".png"):
        picture = picture.quantize(32, Image.Quantize.MAXCOVERAGE, kmeans=3)  # a palette makes the file far smaller
    picture.save(OUTPUT / name, quality=80, optimize=True)


def save_row(name, pictures):
    """`pictures` maps titles to pictures of one size, with values from 0 to 255."""
    height, width = next(iter(pictures.values())).shape[:2]
    figure, panels = row_of_panels(list(pictures), height / width)
    for panel, picture in zip(panels, pictures.values(), strict=True):
        panel.imshow(picture.clip(0, 255).astype(np.uint8), cmap="gray", vmin=0, vmax=255)
    save(figure, name)


def cut_out(photo, mask):
    """The photo, under a blue veil outside the mask."""
    return np.where(mask[..., None] > 0, photo, 0.25 * photo + 0.75 * np.array([40, 110, 220]))


def readme():
    photo_path, rough_path = "examples/astronaut.jpg", "examples/astronaut-rough.png"
    with tempfile.TemporaryDirectory() as folder:
        mask_path = Path(folder, "mask.png")
        labelfield = Path(sys.executable).with_name("labelfield")
        subprocess.run([labelfield, "refine", photo_path, rough_path, "-o", mask_path], check=True)
        refined = np.array(Image.open(mask_path))
    photo = np.array(Image.open(photo_path))
    rough = np.array(Image.open(rough_path).resize(refined.shape[::-1], Image.Resampling.NEAREST))
    pictures = {"A photograph": photo, "A rough mask": cut_out(photo, rough), "Refined": cut_out(photo, refined)}
    save_row("refined.jpg", {title: picture[:290, 15:425] for title, picture in pictures.items()})


def masks():
    page = run_page("masks")
    too_far = page.model | {"dense": [page.by_colour | {"sigma_space": 120}, page.by_distance]}
    found = {
        "The rough probabilities above 0.5": page.probability > 0.5,
        "Refined": page.mask,
        "With sigma_space 120": page.client.solve(too_far).labeling,
    }
    save_row("masks.jpg", {title: cut_out(page.photo, mask) for title, mask in found.items()})


def strokes():
    page = run_page("strokes")
    paints = np.array([[40, 110, 220], [90, 230, 90]])
    pictures = {
        "Strokes": np.where(page.strokes[..., None] < 0, page.photo, paints[page.strokes]),
        "Each pixel alone": cut_out(page.photo, page.probs.argmax(axis=-1)),
        "Solved": cut_out(page.photo, page.mask),
    }
    save_row("strokes.jpg", pictures)


def stereo():
    page = run_page("stereo")
    colours = 255 * colormaps["magma"](np.linspace(0, 1, page.costs.shape[-1]))[:, :3]
    alone, solved = colours[page.costs.argmin(axis=-1)], colours[page.disparities]
    save_row("stereo.jpg", {"The left view": page.left, "Each pixel alone": alone, "Solved": solved})


def restoration():
    page = run_page("restoration")
    save_row("restoration.jpg", {"Damaged": page.damaged, "Restored": page.restored})


def tissues():
    page = run_page("tissues")

    def in_mean_colours(classes):
        return np.array([page.section[classes == label].mean(axis=0) for label in range(classes.max() + 1)])[classes]

    from_rgb = page.client.fit(page.model | {"unary": {"observed": page.section}}, page.learn)
    pictures = {
        "The section": page.section,
        "Classes from RGB": in_mean_colours(from_rgb.labeling),
        "Classes from the tint": in_mean_colours(page.fit.labeling),
    }
    save_row("tissues.jpg", {title: picture[140:] for title, picture in pictures.items()})


def sequences():
    page, shown = run_page("sequences"), 500
    figure = Figure((3 * PANEL_WIDTH, 2), dpi=100, layout="constrained")
    panel = figure.subplots()
    panel.plot(page.measured[:shown], ".", color="#9aa3b2", markersize=4)
    panel.plot(page.copies[page.states[:shown]], color="#286edc", drawstyle="steps-mid")
    panel.set(xlim=(0, shown), yticks=page.copies, xlabel="Step", ylabel="Copies")
    save(figure, "sequences.png")


def graphs():
    page = run_page("graphs")
    too_smooth = page.client.solve(page.model | {"pairwise": {"type": "potts", "weight": 4}}).labeling
    colours = np.array(["#c5ccd8", "#e5484d", "#3b6fe0", "#1fa37a"])
    figure, panels = row_of_panels(["Each cell alone", "Weight 1", "Weight 4"], aspect=0.75)
    for panel, classes in zip(panels, [page.logits.argmax(axis=1), page.domains, too_smooth], strict=True):
        panel.scatter(page.x, page.y, s=6, c=colours[classes], linewidths=0, antialiased=False)
        panel.margins(0.01)
    save(figure, "graphs.png")


if __name__ == "__main__":
    for draw in (readme, masks, strokes, stereo, restoration, tissues, sequences, graphs):
        draw()
