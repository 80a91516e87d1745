"""Draws four of the examples before and after, as in the README. Needs matplotlib.

python examples/gallery.py docs/picture.png
"""

import sys
from pathlib import Path

import cells
import numpy as np
import restoration
import segmentation
import stereo
from labelfield_client import Client
from matplotlib.figure import Figure
from matplotlib.image import imread
from PIL import Image

# The playground's cameraman: by Lav Varshney, CC0, from scikit-image.
PHOTO = Path(__file__).parents[1] / "app/web/playground/camera.jpg"

client, rng = Client(), np.random.default_rng(0)
figure = Figure(figsize=(10, 4.05), dpi=100, layout="constrained")
panels = figure.subplots(2, 4)

_, image, logits = segmentation.made_up_scene(rng)
cleaned = segmentation.clean_up(client, logits, image).labeling
for panel, classes in zip(panels[:, 0], [logits.argmax(0), cleaned], strict=True):
    panel.imshow(segmentation.COLOURS[classes], interpolation="nearest")

costs = stereo.matching_costs(*stereo.made_up_pair(rng)[1:])
for panel, disparities in zip(panels[:, 1], [costs.argmin(-1), stereo.match(client, costs).labeling], strict=True):
    panel.imshow(disparities, cmap="magma", vmin=-1, vmax=stereo.DISPARITIES, interpolation="nearest")

damaged, known = restoration.damage(imread(PHOTO), rng)
for panel, greys in zip(panels[:, 2], [damaged, restoration.restore(client, damaged, known)[0]], strict=True):
    panel.imshow(greys, cmap="gray", vmin=0, vmax=255)

_, positions, probs, checked = cells.made_up_tissue(rng)
found = cells.find_domains(client, positions, probs, checked).labeling
for panel, domains in zip(panels[:, 3], [probs.argmax(1), found], strict=True):
    panel.scatter(*positions.T, s=11, c=np.array(["#c5ccd8", "#e5484d", "#3b6fe0", "#1fa37a"])[domains], linewidths=0)
    panel.set(xlim=(-0.3, 48.1), ylim=(-0.3, 36), aspect="equal")

for panel in panels.flat:
    panel.set(xticks=[], yticks=[], frame_on=False)
for panel, title in zip(panels[0], ["A network's classes", "Stereo", "Restoration", "Cells on a graph"], strict=True):
    panel.set_title(title, fontsize=11)
panels[0, 0].set_ylabel("Each site alone", fontsize=11)
panels[1, 0].set_ylabel("With Labelfield", fontsize=11)

output = sys.argv[1] if len(sys.argv) > 1 else "gallery.png"
figure.savefig(output)
# A palette makes the file a third of the size.
Image.open(output).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=3).save(output, optimize=True)
