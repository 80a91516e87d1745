// Turns the pointer and the keyboard into strokes, and draws the strokes and the brush.

import { bind } from "./controls.js";
import { find } from "./page.js";
import { NO_STROKES, strokesOf } from "./painting.js";
import { state, update, watch } from "./store.js";
import { FREE } from "./strokes.js";

// Those of style.css, for the background and each object.
export const LABEL_COLOURS = [
  [59, 111, 224],
  [240, 161, 58],
  [31, 190, 140],
  [232, 84, 170],
];
// A brush's size is its width in 400ths of the picture's longer side, so it feels the same on every picture.
const SIZE_UNITS = 400;
// Any smaller brush could fall between the centres of the pixels.
const LEAST_RADIUS = 0.75;
// Strokes are drawn on a canvas with this longer side, so that they are smooth on a small picture.
const DRAWN_SIDE = 1200;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ARROW_STEP = 0.02;

const surface = find("#strokes");
// Where the brush is, as shares of the picture's width and height.
let place = [0.5, 0.5];

const longerSide = ({ width, height }) => Math.max(width, height);
const radiusOn = (picture, size) => Math.max(LEAST_RADIUS, (size * longerSide(picture)) / SIZE_UNITS / 2);

function setStrokes(strokes, penDown) {
  update({ strokes: { ...state.strokes, [state.picture.value.source.id]: strokes }, penDown, notice: "" });
}

function point() {
  const { width, height } = state.picture.value;
  return [place[0] * width, place[1] * height].map((value) => Math.round(10 * value) / 10);
}

function lowerPen() {
  if (!state.picture.current || state.penDown) return;
  const stroke = { label: state.brush, radius: radiusOn(state.picture.value, state.brushSize), points: [point()] };
  setStrokes([...strokesOf(state), stroke], true);
}

function moveTo(x, y) {
  place = [x, y];
  Object.assign(find("#brush").style, { left: `${100 * x}%`, top: `${100 * y}%` });
  const strokes = strokesOf(state);
  const last = strokes.at(-1);
  if (state.penDown && last) setStrokes(strokes.with(-1, { ...last, points: [...last.points, point()] }), true);
}

const liftPen = () => update({ penDown: false });
const undo = () => setStrokes(strokesOf(state).slice(0, -1), false);

function followPointer({ clientX, clientY }) {
  const { left, top, width, height } = surface.getBoundingClientRect();
  moveTo((clientX - left) / width, (clientY - top) / height);
}

function onKey(event) {
  const within = (share) => Math.min(1, Math.max(0, share));
  if (event.key in ARROWS) {
    const [across, down] = ARROWS[event.key];
    moveTo(within(place[0] + ARROW_STEP * across), within(place[1] + ARROW_STEP * down));
  } else if (event.key === " ") {
    lowerPen();
  } else if (event.key === "z" && (event.ctrlKey || event.metaKey)) {
    undo();
  } else {
    return;
  }
  event.preventDefault();
}

function drawStrokes([picture, strokes]) {
  for (const button of [find("#undo"), find("#clear")]) button.disabled = !strokes.length;
  if (!picture) return;
  const scale = DRAWN_SIDE / longerSide(picture);
  Object.assign(surface, { width: scale * picture.width, height: scale * picture.height });
  const context = Object.assign(surface.getContext("2d"), { lineCap: "round", lineJoin: "round" });
  context.scale(scale, scale);
  for (const { label, radius, points } of strokes) {
    context.globalCompositeOperation = label === FREE ? "destination-out" : "source-over";
    context.strokeStyle = label === FREE ? "black" : `rgb(${LABEL_COLOURS[label]})`;
    context.lineWidth = 2 * radius;
    context.beginPath();
    // A line of no length is not drawn, and a tap should leave a dot.
    context.moveTo(points[0][0] - 0.01, points[0][1]);
    for (const [x, y] of points) context.lineTo(x, y);
    context.stroke();
  }
}

function drawBrush([picture, size]) {
  if (picture) find("#brush").style.width = `${(200 * radiusOn(picture, size)) / picture.width}%`;
}

export function showBrush() {
  bind("brush", Number);
  bind("brushSize", Number);
  surface.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || !event.isPrimary) return;
    surface.setPointerCapture(event.pointerId);
    followPointer(event);
    lowerPen();
  });
  surface.addEventListener("pointermove", (event) => event.isPrimary && followPointer(event));
  surface.addEventListener("lostpointercapture", (event) => event.isPrimary && liftPen());
  surface.addEventListener("keydown", onKey);
  surface.addEventListener("keyup", ({ key }) => key === " " && liftPen());
  surface.addEventListener("blur", liftPen);
  find("#undo").addEventListener("click", undo);
  find("#clear").addEventListener("click", () => setStrokes(NO_STROKES, false));
  watch((state) => [state.picture.value, strokesOf(state)], drawStrokes);
  watch(({ picture, brushSize }) => [picture.value, brushSize], drawBrush);
}
