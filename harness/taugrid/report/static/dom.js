// DOM helpers.

// `selector` is a tag name with optional classes, such as "div.card". String children become text nodes,
// so that transcript text is never parsed as HTML.
function createElement(selector, attributes, ...children) {
  const [tagName, ...classes] = selector.split(".");
  const node = document.createElement(tagName);
  if (classes.length) node.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes ?? {})) node.setAttribute(key, value);
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

const queryOne = (selector, root = document) => root.querySelector(selector);
const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const humanize = (name) => name.replaceAll("_", " ");
const createTag = (kind, text) => createElement(`span.tag.${kind}`, null, text);
const createCollapsible = (title, ...body) => createElement("details", null, createElement("summary", null, title), body);

function createTable(headers, rows) {
  const head = createElement("tr", null, headers.map((header) => createElement("th", null, header)));
  const body = rows.map((row) => createElement("tr", null, row.map((cell) => createElement("td", null, cell))));
  return createElement("div.scroll", null, createElement("table", null, createElement("thead", null, head), createElement("tbody", null, body)));
}
