// Draws the layouts of the selected remark. An element's position is its row-major index in the tile, with each
// extent padded to a power of two, and each bit of a thread's index stands for one bit of that position or for none.
"use strict";

const WIDTH = 512;
const CLOSE_UP = { columns: 16, cell: 32, height: 19 };
const viewer = document.getElementById("viewer");
const state = { mode: "thread", figures: [], position: 0, pinned: false };

const padded = (extent) => 2 ** Math.ceil(Math.log2(extent));
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

class Layout {
  constructor({ shape, threads, vector }) {
    Object.assign(this, { shape, threads, vector });
    this.extents = shape.map(padded);
    this.size = this.extents.reduce((product, extent) => product * extent, 1);
    this.threadBits = threads.reduce((all, bit) => all | bit, 0);
    this.copies = 2 ** threads.filter((bit) => !bit).length;
    // A matrix is drawn as it is. One long axis is wrapped, and more than two are stacked.
    const last = this.extents.findLast((extent) => extent > 1) ?? 1;
    this.wrapped = last > 512 || (last === this.size && last > 32);
    this.columns = this.wrapped ? clamp(padded(Math.sqrt(this.size * 4)), 32, 256) : last;
    this.rows = this.size / this.columns;
  }

  coordinates(position) {
    const digit = (extent) => [position % extent, (position = Math.floor(position / extent))][0];
    return this.extents.toReversed().map(digit).reverse();
  }

  holds(position) {
    return this.coordinates(position).every((coordinate, axis) => coordinate < this.shape[axis]);
  }

  thread(position) {
    return this.threads.reduce((thread, bit, index) => (position & bit ? thread | (1 << index) : thread), 0);
  }

  register(position) {
    let register = 0;
    for (let bit = this.size >> 1; bit; bit >>= 1) {
      if (!(this.threadBits & bit)) register = 2 * register + (position & bit ? 1 : 0);
    }
    return register;
  }

  colour(position) {
    const thread = this.thread(position);
    const [warp, lane] = [thread >> 5, thread & 31];
    // Steps of the golden angle keep neighbours apart.
    const hue = (index) => (215 + 137.5 * index) % 360;
    if (state.mode === "warp") return `hsl(${hue(warp)} 60% 74%)`;
    if (state.mode === "lane") return `hsl(${(215 + 11 * lane) % 360} 62% ${lane & 1 ? 68 : 80}%)`;
    if (state.mode === "register") return `hsl(${hue(this.register(position))} 55% 76%)`;
    return `hsl(${hue(warp)} 62% ${88 - 0.65 * lane - 7 * (lane & 1)}%)`;
  }
}

function canvasOf(width, height) {
  const canvas = Object.assign(document.createElement("canvas"), {
    width: width * devicePixelRatio,
    height: height * devicePixelRatio,
  });
  canvas.style.width = `${width}px`;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return { canvas, pen, width, height };
}

function element(tag, text, ...children) {
  const made = Object.assign(document.createElement(tag), { textContent: text });
  made.append(...children);
  return made;
}

/** The whole tile, and a close-up of the part that is pointed at. */
class Figure {
  constructor(picture, count) {
    const layout = (this.layout = new Layout(picture));
    const { rows, columns } = layout;
    this.cell = { x: Math.min(WIDTH / columns, 32), y: 0 };
    this.cell.y = Math.min(Math.max(this.cell.x, 8), 20, (count > 1 ? 512 / count : 384) / rows);
    this.window = { columns: Math.min(columns, CLOSE_UP.columns), rows: Math.min(rows, count > 1 ? 4 : 8) };
    this.corner = { row: 0, column: 0 };
    this.whole = canvasOf(columns * this.cell.x, rows * this.cell.y);
    this.backdrop = canvasOf(this.whole.width, this.whole.height);
    this.close = canvasOf(this.window.columns * CLOSE_UP.cell, this.window.rows * CLOSE_UP.height);
    this.readout = element("output", "");
    const facts = [layout.shape.join("×") + (layout.wrapped ? `, in rows of ${columns}` : "")];
    if (layout.copies > 1) facts.push(`${layout.copies} threads have each`);
    const caption = element("figcaption", picture.label, element("span", facts.join("; ")));
    this.node = element("figure", "", caption, this.whole.canvas, this.close.canvas, this.readout);
    this.follow(this.whole.canvas, () => ({ row: 0, column: 0, rows, columns }), true);
    this.follow(this.close.canvas, () => ({ ...this.corner, ...this.window }), false);
  }

  follow(canvas, area, pans) {
    canvas.onpointermove = canvas.onpointerdown = (event) => {
      const [box, { row, column, rows, columns }] = [canvas.getBoundingClientRect(), area()];
      const index = (offset, length, count) => clamp(Math.floor((offset / length) * count), 0, count - 1);
      const down = row + index(event.clientY - box.top, box.height, rows);
      const across = column + index(event.clientX - box.left, box.width, columns);
      state.position = down * this.layout.columns + across;
      state.pinned ||= pans && event.type === "pointerdown";
      // Before and after a conversion, the same element is shown in both.
      for (const figure of state.figures.filter((other) => `${other.layout.shape}` === `${this.layout.shape}`)) {
        if (pans && (!state.pinned || event.type === "pointerdown")) figure.panTo(down, across);
        figure.draw();
      }
    };
  }

  panTo(row, column) {
    this.corner = { row: row - (row % this.window.rows), column: column - (column % this.window.columns) };
  }

  /** Paints every element, or every few where they are smaller than a pixel. */
  paint() {
    const { layout, cell } = this;
    const { pen, width, height } = this.backdrop;
    const [down, across] = [cell.y, cell.x].map((length) => Math.max(1, Math.floor(1 / length)));
    pen.clearRect(0, 0, width, height);
    for (let row = 0; row < layout.rows; row += down) {
      for (let column = 0; column < layout.columns; column += across) {
        const position = row * layout.columns + column;
        pen.fillStyle = layout.holds(position) ? layout.colour(position) : "#8882";
        pen.fillRect(column * cell.x, row * cell.y, across * cell.x, down * cell.y);
      }
    }
    this.draw();
  }

  draw() {
    const { layout, cell, corner } = this;
    const { pen, width, height } = this.whole;
    const position = state.position < layout.size ? state.position : 0;
    const thread = layout.holds(position) ? layout.thread(position) : -1;
    pen.clearRect(0, 0, width, height);
    pen.drawImage(this.backdrop.canvas, 0, 0, width, height);
    pen.fillStyle = "#14161a";
    const registers = (layout.size - 1) & ~layout.threadBits;
    // This visits every subset of the register bits.
    for (let bits = registers, more = thread >= 0; more; more = bits > 0, bits = (bits - 1) & registers) {
      const own = (position & layout.threadBits) | bits;
      const [x, y] = [(own % layout.columns) * cell.x, Math.floor(own / layout.columns) * cell.y];
      if (layout.holds(own)) pen.fillRect(x, y, Math.max(cell.x, 2), Math.max(cell.y, 2));
    }
    pen.strokeStyle = "#14161a";
    const frame = [corner.column * cell.x, corner.row * cell.y];
    pen.strokeRect(frame[0] + 0.5, frame[1] + 0.5, this.window.columns * cell.x - 1, this.window.rows * cell.y - 1);
    this.drawCloseUp(thread);
    const owner = `thread ${thread} (warp ${thread >> 5}, lane ${thread & 31}), register ${layout.register(position)}`;
    this.readout.textContent = `[${layout.coordinates(position).join(", ")}] is ${thread < 0 ? "padding" : `in ${owner}`}`;
  }

  drawCloseUp(chosen) {
    const { layout, corner } = this;
    const { pen, width, height } = this.close;
    const [w, h] = [CLOSE_UP.cell, CLOSE_UP.height];
    pen.clearRect(0, 0, width, height);
    Object.assign(pen, { font: "11px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
    for (let row = 0; row < this.window.rows; row++) {
      for (let column = 0; column < this.window.columns; column++) {
        const position = (corner.row + row) * layout.columns + corner.column + column;
        const [x, y, thread, held] = [column * w, row * h, layout.thread(position), layout.holds(position)];
        pen.fillStyle = !held ? "#8882" : thread === chosen ? "#14161a" : layout.colour(position);
        pen.fillRect(x, y, w, h);
        if (!held) continue;
        pen.fillStyle = thread === chosen ? "#fff" : "#14161a";
        pen.fillText(state.mode === "register" ? `r${layout.register(position)}` : thread, x + w / 2, y + h / 2 + 1);
        const apart = (step) => layout.vector && (position ^ (position - step)) & ~layout.vector;
        for (const [step, box] of [[1, [x, y, 1, h]], [layout.columns, [x, y, w, 1]]]) {
          pen.fillStyle = apart(step) ? "#14161a" : "#fff8";
          pen.fillRect(...box);
        }
      }
    }
  }
}

function setMode(mode) {
  state.mode = mode;
  for (const button of viewer.querySelectorAll("button")) button.ariaPressed = button.dataset.mode === mode;
  state.figures.forEach((figure) => figure.paint());
}

function select(remark) {
  const { title, pictures } = JSON.parse(remark.dataset.drawing);
  document.querySelector(".selected")?.classList.remove("selected");
  remark.classList.add("selected");
  const figures = pictures.map((picture) => new Figure(picture, pictures.length));
  Object.assign(state, { figures, position: 0, pinned: false });
  viewer.hidden = false;
  viewer.querySelector("h2").textContent = title;
  document.getElementById("pictures").replaceChildren(...state.figures.map((figure) => figure.node));
  setMode(state.mode);
}

const drawn = [...document.querySelectorAll("[data-drawing]")];
for (const remark of drawn) remark.onfocus = () => select(remark);
for (const button of viewer.querySelectorAll("button")) button.onclick = () => setMode(button.dataset.mode);
if (drawn.length) select(drawn.find((remark) => remark.classList.contains("costly")) ?? drawn[0]);
