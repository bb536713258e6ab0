// Brings each trace on the page to life. Source and values only ever go into textContent.
(() => {
  const MARK = "rgba(66,133,244,0.3)", FAULT_MARK = "rgba(224,72,72,0.3)", ACTIVE = "#3b78c9";
  const NOBODY = -1;

  function make(tag, properties = {}, style = "") {
    const node = Object.assign(document.createElement(tag), properties);
    node.style.cssText = style;
    return node;
  }

  function labelled(text, control) {
    const label = make("label", { textContent: text + " " }, "white-space:nowrap");
    label.append(control);
    return label;
  }

  function option(text, value) {
    // An open list is drawn on the system's own background, whatever the theme.
    return make("option", { textContent: text, value }, "color:CanvasText;background:Canvas");
  }

  function onKeys(node, actions) {
    node.addEventListener("keydown", (event) => {
      const isTyping = ["INPUT", "SELECT"].includes(event.target.tagName);
      if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
      event.preventDefault();
      event.stopPropagation();
      actions[event.key]();
    });
  }

  async function unpack(text) {
    const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Response(stream).json();
  }

  function formatIndex(number, [x, y, z]) {
    if (y * z === 1) return `${number}`;
    return `(${number % x}, ${Math.floor(number / x) % y}, ${Math.floor(number / (x * y))})`;
  }

  function indexOf(element, shape) {
    const index = [];
    for (const length of [...shape].reverse()) {
      index.unshift(element % length);
      element = Math.floor(element / length);
    }
    return index;
  }

  // A thread is a number that counts through the grid, block after block.
  class Launch {
    constructor(data, controlStyle) {
      Object.assign(this, data, { controlStyle });
      this.blockSize = data.block[0] * data.block[1] * data.block[2];
      this.places = new Map();
      for (const track of data.tracks) {
        track.threads.forEach((thread, place) => this.places.set(thread, { track, place }));
      }
    }

    blockOf(thread) {
      return Math.floor(thread / this.blockSize);
    }

    name(thread) {
      const block = formatIndex(this.blockOf(thread), this.grid);
      return `block ${block}, thread ${formatIndex(thread % this.blockSize, this.block)}`;
    }

    stepsOf(thread) {
      const { track, place } = this.places.get(thread);
      return track.paths[track.pathOf[place]].map(([stop, lanes, accessing, followsGap]) => ({
        stop, lanes, followsGap,
        stack: track.stops[stop].stack,
        isOpening: stop === track.opening,
        variables: () => new Map(track.stops[stop].variables
          .map(([name, number]) => [name, track.columns[number]])
          .map(([name, column]) => [name, Array.isArray(column) ? column[place] : column])
          .filter(([, text]) => text !== null)),
        accesses: accessing.flatMap((segment) => track.accesses[segment])
          .map(({ offsets, ...access }) => ({ ...access, offset: offsets[place] }))
          .filter(({ offset }) => offset !== null),
      }));
    }
  }

  class Stepper {
    constructor(root, launch) {
      this.launch = launch;
      for (const part of ["controls", "status", "source", "lanes", "variables"]) {
        this[part] = root.querySelector("." + part);
      }
      for (const row of this.source.children) row.style.display = "";
      this.source.tabIndex = 0;
      root.tabIndex = -1; // a click on a lane or a variable then leaves the keys with the stepper
      root.style.outline = "none";
      this.source.setAttribute("aria-label", "Source. The left and right arrow keys step.");
      this.marked = [...this.source.querySelectorAll("[data-key]")]
        .find((row) => row.style.backgroundColor);
      this.makeControls();
      onKeys(root, {
        ArrowLeft: () => this.go(this.step - 1),
        ArrowRight: () => this.go(this.step + 1),
        Home: () => this.go(0),
        End: () => this.go(Infinity),
      });
      this.open();
    }

    makeControls() {
      const { launch } = this, style = launch.controlStyle;
      const button = (text, action) => make("button", { textContent: text, onclick: action },
        style + ";cursor:pointer");
      const blocks = new Set([...launch.places.keys()].map((thread) => launch.blockOf(thread)));
      this.blockList = make("select", {}, style);
      for (const block of [...blocks].sort((a, b) => a - b)) {
        this.blockList.append(option(formatIndex(block, launch.grid), block));
      }
      this.threadList = make("select", {}, style);
      this.blockList.onchange = () => {
        const block = Number(this.blockList.value), threads = this.threadsIn(block);
        const same = block * launch.blockSize + (this.thread % launch.blockSize);
        this.follow(threads.includes(same) ? same : threads[0]);
      };
      this.threadList.onchange = () => this.follow(Number(this.threadList.value));
      this.blockList.setAttribute("aria-label", "block");
      this.threadList.setAttribute("aria-label", "thread");
      this.slider = make("input", { type: "range", min: 0 }, "flex:1 1 8em;min-width:6em");
      this.slider.setAttribute("aria-label", "step");
      this.slider.oninput = () => this.go(Number(this.slider.value));
      this.controls.append(
        labelled("block", this.blockList), labelled("thread", this.threadList),
        button("◀ Back", () => this.go(this.step - 1)),
        button("Forward ▶", () => this.go(this.step + 1)), this.slider);
      if (launch.opening.fault) this.controls.append(button("To the fault", () => this.open()));
      this.controls.style.display = "flex";
    }

    threadsIn(block) {
      return [...this.launch.places.keys()].filter((each) => this.launch.blockOf(each) === block);
    }

    get openingThread() {
      return this.launch.opening.block * this.launch.blockSize + this.launch.opening.thread;
    }

    open() {
      this.follow(this.openingThread, (steps) => steps.findIndex((step) => step.isOpening));
    }

    // Unless told which step, another thread is shown at the same point of the run.
    follow(thread, pick) {
      const { launch } = this, block = launch.blockOf(thread);
      const stop = this.steps?.[this.step]?.stop ?? 0;
      if (this.thread === undefined || block !== launch.blockOf(this.thread)) {
        this.threadList.replaceChildren(...this.threadsIn(block)
          .map((each) => option(formatIndex(each % launch.blockSize, launch.block), each)));
      }
      this.thread = thread;
      this.steps = launch.stepsOf(thread);
      this.blockList.value = block;
      this.threadList.value = thread;
      this.slider.max = this.steps.length - 1;
      this.go(pick ? pick(this.steps) : this.steps.findLastIndex((step) => step.stop <= stop));
    }

    go(number) {
      this.step = Math.max(0, Math.min(number, this.steps.length - 1));
      this.slider.value = this.step;
      const { launch } = this, step = this.steps[this.step];
      if (!step) {
        this.status.textContent = `${launch.name(this.thread)} has no steps`;
        return;
      }
      const isFault = launch.opening.fault && step.isOpening && this.thread === this.openingThread;
      const [line, ...callers] = [...step.stack].reverse().map((key) => launch.lines[key][0]);
      const words = [`step ${this.step + 1} of ${this.steps.length}: ${line}`];
      words.push(...callers.slice(0, 3).map((caller) => `called from ${caller}`));
      if (step.followsGap) words.push("after steps that were left out");
      if (isFault) words.push(`at the fault (${launch.opening.fault})`);
      this.status.textContent = words.join(", ");
      this.mark(step.stack.at(-1), isFault ? FAULT_MARK : MARK);
      this.showLanes(step.lanes);
      this.showVariables(step);
    }

    mark(key, colour) {
      if (this.marked) {
        this.marked.style.backgroundColor = "";
        this.marked.firstChild.textContent = " ";
      }
      const row = (this.marked = this.source.querySelector(`[data-key="${key}"]`));
      if (!row) return;
      row.style.backgroundColor = colour;
      row.firstChild.textContent = ">";
      const top = row.offsetTop - this.source.scrollTop, height = this.source.clientHeight;
      if (top < 0 || top + row.offsetHeight > height) {
        this.source.scrollTop = row.offsetTop - height / 2;
      }
    }

    showLanes(bits) {
      const inBlock = this.thread % this.launch.blockSize, own = inBlock % 32;
      const count = Math.min(32, this.launch.blockSize - (inBlock - own));
      const cells = Array.from({ length: count }, (_, lane) => {
        const isActive = (bits >>> lane) & 1;
        const cell = make("span", { title: `lane ${lane}: ${isActive ? "active" : "idle"}` },
          "height:12px;cursor:pointer;box-sizing:border-box;border:1px solid rgba(128,128,128,0.5)");
        if (isActive) cell.style.backgroundColor = ACTIVE;
        if (lane === own) cell.style.outline = "2px solid currentColor";
        cell.onclick = () => this.follow(this.thread - own + lane);
        return cell;
      });
      Object.assign(this.lanes.style,
        { display: "grid", gridTemplateColumns: "repeat(16, 1fr)", gap: "2px", margin: "2px" });
      const active = cells.filter((cell) => cell.style.backgroundColor).length;
      this.lanes.setAttribute("role", "img");
      this.lanes.setAttribute("aria-label", `${active} of ${count} lanes are active`);
      this.lanes.replaceChildren(...cells);
    }

    showVariables(step) {
      const before = this.steps[this.step - 1]?.variables() ?? new Map();
      const rows = [...step.variables()].map(([name, text]) => make("div",
        { textContent: `${name} = ${text}` },
        this.step && before.get(name) !== text ? `background-color:${MARK}` : ""));
      const first = (verb) => step.accesses.filter((each) => each.verb === verb).slice(0, 8);
      for (const { verb, array, offset } of [...first("read"), ...first("wrote")]) {
        const { name, shape, itemsize, inOrder } = this.launch.maps[array];
        const element = Math.floor(offset / itemsize), size = shape.reduce((a, b) => a * b, 1);
        if (inOrder && element >= 0 && element < size) {
          const textContent = `${verb} ${name}[${indexOf(element, shape).join(", ")}]`;
          rows.push(make("div", { textContent }, "opacity:0.7"));
        }
      }
      this.variables.replaceChildren(...rows);
    }
  }

  class ArrayMap {
    constructor(root, launch, number, stepper) {
      Object.assign(this, launch.maps[number], { launch, number, stepper, cell: 0 });
      this.cells = {};
      for (const [name, differences] of Object.entries(this.differences)) {
        let total = 0;
        this.cells[name] = differences.map((difference) => (total += difference));
      }
      this.rows = this.cells.element.length / this.columns;
      this.info = root.querySelector(".element");
      this.info.style.minHeight = "3em";
      const picture = root.querySelector(".picture");
      this.makeModes(root.querySelector(".mode"), [...picture.children]);
      this.cursor = make("div", {}, "position:absolute;display:none;pointer-events:none;" +
        "outline:2px solid #fff;box-shadow:0 0 0 4px #000;" +
        `width:${100 / this.columns}%;height:${100 / this.rows}%`);
      picture.append(this.cursor);
      picture.tabIndex = 0;
      picture.style.cursor = "crosshair";
      picture.setAttribute("role", "application");
      picture.setAttribute("aria-label", `Map of ${this.name}. Arrow keys move, Enter chooses.`);
      picture.onclick = (event) => {
        const box = picture.getBoundingClientRect();
        const row = Math.floor(((event.clientY - box.top) / box.height) * this.rows);
        const column = Math.floor(((event.clientX - box.left) / box.width) * this.columns);
        if (this.point(row * this.columns + column)) this.choose();
      };
      picture.onfocus = () => this.point(this.cell);
      onKeys(picture, {
        ArrowLeft: () => this.point(this.cell - 1),
        ArrowRight: () => this.point(this.cell + 1),
        ArrowUp: () => this.point(this.cell - this.columns),
        ArrowDown: () => this.point(this.cell + this.columns),
        Enter: () => this.choose(),
        " ": () => this.choose(),
      });
    }

    makeModes(place, images) {
      if (images.length < 2) return;
      const list = make("select", {}, this.launch.controlStyle);
      list.setAttribute("aria-label", `colours of ${this.name}`);
      list.append(...images.map((image, number) => option(image.alt, number)));
      list.onchange = () => images.forEach((image, number) => {
        image.style.display = number === Number(list.value) ? "block" : "none";
      });
      place.replaceChildren(list);
    }

    // Moves the cursor to a cell and describes its element. False if there is none there.
    point(cell) {
      const { launch, cells } = this;
      if (!(cells.element[cell] >= 0)) return false;
      this.cell = cell;
      Object.assign(this.cursor.style, {
        display: "block",
        left: `${(100 * (cell % this.columns)) / this.columns}%`,
        top: `${(100 * Math.floor(cell / this.columns)) / this.rows}%`,
      });
      let text = `${this.name}[${indexOf(cells.element[cell], this.shape).join(", ")}]`;
      if (cell in this.values) text += ` = ${this.values[cell]}`;
      if (cells.writer[cell] === NOBODY) {
        text += `, ${launch.unwritten}`;
      } else {
        const line = launch.lines[this.lineKeys[cells.line[cell]]], writes = cells.writes[cell];
        text += writes > 1 ? `, written ${writes} times, last by ` : ", written by ";
        text += launch.name(cells.writer[cell]) + (line ? ` at ${line[0]}` : "");
      }
      if (cells.reader[cell] !== NOBODY) text += `; last read by ${launch.name(cells.reader[cell])}`;
      this.info.textContent = text;
      return true;
    }

    choose() {
      const { launch, stepper } = this, writer = this.cells.writer[this.cell];
      if (!stepper || !this.point(this.cell)) return;
      const thread = writer === NOBODY ? this.cells.reader[this.cell] : writer;
      if (thread === NOBODY) return;
      if (!launch.places.has(thread)) {
        const block = formatIndex(launch.blockOf(thread), launch.grid);
        const inBlock = formatIndex(thread % launch.blockSize, launch.block);
        const remedy = launch.recorded.includes(launch.blockOf(thread))
          ? `trace.view(block=${block}, thread=${inBlock})`
          : `gpulib.trace(..., blocks=[${block}])`;
        this.info.textContent += `. For that thread's steps, use ${remedy}.`;
        return;
      }
      const start = indexOf(this.cells.element[this.cell], this.shape)
        .reduce((offset, part, axis) => offset + part * this.strides[axis], 0);
      const wanted = writer === NOBODY ? "read" : "wrote";
      const overlaps = ({ verb, array, offset, width }) => verb === wanted &&
        array === this.number && offset < start + this.itemsize && start < offset + width;
      const lastAccess = (steps) => steps.findLastIndex((step) => step.accesses.some(overlaps));
      const isKnown = lastAccess(launch.stepsOf(thread)) >= 0;
      stepper.follow(thread, isKnown ? lastAccess : undefined);
      if (!isKnown) this.info.textContent += ". That step was left out.";
    }
  }

  async function start(root) {
    root.dataset.started = "true";
    root.querySelector(".no-script").remove();
    // JupyterLab would take the arrows, Enter and letters for its shortcuts. It keeps the others.
    root.addEventListener("keydown", (event) => {
      const isCombined = event.ctrlKey || event.metaKey || event.altKey || event.shiftKey;
      if (event.key === "Escape") root.closest(".jp-Cell")?.focus();
      else if (!isCombined) event.stopPropagation();
    });
    const { packed, control } = root.querySelector(".data").dataset;
    const launch = new Launch(await unpack(packed), control);
    const stepper = launch.opening && new Stepper(root.querySelector(".stepper"), launch);
    root.querySelectorAll(".map").forEach((map, n) => new ArrayMap(map, launch, n, stepper));
  }

  // Some notebooks run a script away from its output, and some before the output is on the page.
  const own = document.currentScript?.closest(".gpulib-trace");
  for (const root of own ? [own] : document.querySelectorAll(".gpulib-trace")) {
    if (!root.dataset.started && root.querySelector(".data")?.dataset.packed) start(root);
  }
})();
