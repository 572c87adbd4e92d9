"""Pictures of one coloured shape on a coloured ground. A concept is one such combination."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image, ImageDraw

SIZE = 224
COLOURS = {
    "red": (215, 40, 40),
    "orange": (240, 140, 30),
    "yellow": (240, 220, 50),
    "green": (50, 165, 70),
    "cyan": (60, 200, 215),
    "blue": (45, 75, 205),
    "purple": (140, 60, 175),
    "pink": (245, 155, 190),
    "white": (240, 240, 240),
    "black": (25, 25, 25),
}
# Each shape's corners on a circle, and how far every second one is drawn in.
SHAPES = {
    "triangle": (3, 1.0),
    "square": (4, 1.0),
    "hexagon": (6, 1.0),
    "disc": (48, 1.0),
    "sliver": (4, 0.35),
    "star": (10, 0.45),
    "cross": (8, 0.3),
    "sun": (24, 0.6),
}


@dataclass(frozen=True)
class Concept:
    shape: str
    colour: str
    ground: str

    @property
    def name(self) -> str:
        return f"{self.colour}_{self.shape}_on_{self.ground}"

    @property
    def caption(self) -> str:
        return f"{self.colour} {self.shape} against a plain {self.ground} background"


CONCEPTS = [
    Concept(shape, colour, ground)
    for shape, colour, ground in product(SHAPES, COLOURS, COLOURS)
    if colour != ground
]


def draw(concept: Concept, rng: np.random.Generator) -> Image.Image:
    """One picture of the concept, at a random size, place and angle."""
    corners, indent = SHAPES[concept.shape]
    angles = rng.uniform(0, 2 * np.pi) + np.arange(corners) * 2 * np.pi / corners
    radii = rng.uniform(0.3, 0.45) * np.where(np.arange(corners) % 2, indent, 1)
    outline = rng.uniform(0.42, 0.58, 2) + (radii * [np.cos(angles), np.sin(angles)]).T
    # Drawn large and reduced, for smooth edges.
    picture = Image.new("RGB", (2 * SIZE, 2 * SIZE), COLOURS[concept.ground])
    ImageDraw.Draw(picture).polygon((2 * SIZE * outline).ravel().tolist(), COLOURS[concept.colour])
    return picture.reduce(2)
