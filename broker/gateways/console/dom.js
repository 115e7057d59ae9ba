// Builds and updates elements. A string always becomes a text node, so nothing from the node is ever read as markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/** @param {Child[]} children @returns {Node[]} */
function nodes(children) {
  const present = children.filter((child) => child || child === 0);
  return present.map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Gives `parent` this content, changing only what differs, so that focus, selection and scrolling outlive a refresh.
 * Listeners are not carried over: controls belong outside what is patched.
 * @param {Element} parent @param {Child[]} children
 */
export function patch(parent, children) {
  const [before, after] = [[...parent.childNodes], nodes(children)];
  after.forEach((fresh, index) => {
    const old = before[index];
    if (!old) {
      parent.append(fresh);
    } else if (old instanceof Element && fresh instanceof Element && old.tagName === fresh.tagName) {
      if (old.isEqualNode(fresh)) return;
      for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
      patch(old, [...fresh.childNodes]);
    } else if (!old.isEqualNode(fresh)) {
      old.replaceWith(fresh);
    }
  });
  for (const old of before.slice(after.length)) old.remove();
}
