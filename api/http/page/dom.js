// Elements, lists and formats. Strings only ever become text nodes, so nothing from a cluster is read as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const html = (tag, classes, ...children) =>
  fill(document.createElement(tag), classes ? { class: classes } : {}, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const badge = (text, tone = "") => html("span", `badge ${tone}`, text);
export const note = (text) => text && html("p", "quiet", text);
export const count = (number) => number.toLocaleString("en");

const TIME = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const DAY_AND_TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

export function clock(moment) {
  const near = Math.abs(Date.now() / 1000 - moment) < 12 * 3600;
  return (near ? TIME : DAY_AND_TIME).format(moment * 1000);
}

export function span(seconds) {
  if (seconds < 1) return `${+(seconds * 1000).toPrecision(3)} ms`;
  if (seconds < 120) return `${+seconds.toPrecision(3)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** Replace the children only if they differ, so that a selection stays and a screen reader does not repeat itself. */
export function update(parent, children) {
  const present = parent.childNodes;
  if (present.length !== children.length || children.some((child, at) => !child.isEqualNode(present[at]))) {
    parent.replaceChildren(...children);
  }
}

/** A table in a section. Rows that have not changed are left alone, and keep their focus and open details. */
export class List {
  /** Each column is [heading, class, item => content]. `key` names an item, and `words` is what search looks at. */
  constructor(id, { columns, key, words, first = 15 }) {
    Object.assign(this, { columns, key, words, first, rows: new Map(), all: false });
    this.section = document.getElementById(id);
    this.total = html("span", "quiet");
    this.body = html("tbody");
    const headings = columns.map(([heading, classes]) => html("th", classes, heading));
    this.table = html("table", "", html("thead", "", html("tr", "", headings)), this.body);
    this.remark = html("p", "quiet");
    this.more = html("button");
    this.more.addEventListener("click", () => {
      this.all = !this.all;
      this.show(...this.last);
    });
    this.table.hidden = this.more.hidden = true;
    this.section.querySelector("h2").append(this.total);
    this.section.append(this.table, this.remark, this.more);
  }

  show(items, terms, whenEmpty, remark = "") {
    this.last = [items, terms, whenEmpty, remark];
    const matches = (words) => terms.every((term) => words.includes(term));
    const found = terms.length ? items.filter((item) => matches(this.words(item).join(" ").toLowerCase())) : items;
    const total = terms.length ? `${count(found.length)} of ${count(items.length)}` : count(items.length);
    this.total.textContent = items.length ? total : "";
    this.table.hidden = !found.length;
    this.section.classList.toggle("unmatched", terms.length > 0 && !found.length);
    this.remark.textContent = items.length ? remark : whenEmpty;
    this.more.hidden = found.length <= this.first;
    this.more.textContent = this.all ? `Show the first ${this.first}` : `Show all ${count(found.length)}`;
    this.#place(this.all ? found : found.slice(0, this.first));
  }

  #place(items) {
    const focused = document.activeElement.closest("tr");
    const rows = new Map();
    let refocus;
    for (const item of items) {
      let key = this.key(item);
      while (rows.has(key)) key += "+";
      const [content, old] = [JSON.stringify(item), this.rows.get(key)];
      const row = old?.content === content ? old.row : this.#row(item, old?.row);
      if (old?.row === focused) refocus = row;
      rows.set(key, { content, row });
    }
    for (const [key, { row }] of this.rows) if (rows.get(key)?.row !== row) row.remove();
    let next = this.body.firstChild;
    for (const { row } of rows.values()) {
      if (row === next) next = row.nextSibling;
      else this.body.insertBefore(row, next);
    }
    this.rows = rows;
    refocus?.querySelector("summary")?.focus({ preventScroll: true });
  }

  #row(item, old) {
    const cells = this.columns.map(([heading, classes, content]) =>
      fill(html("td", classes), { "data-label": heading }, [content(item)]),
    );
    const row = html("tr", "", cells);
    const [details, before] = [row, old].map((one) => one?.querySelector("details"));
    if (details && before) details.open = before.open;
    return row;
  }
}
